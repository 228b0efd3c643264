"""Rust, Python and Node race on the same keys, over three replicas of which one is killed.

A racer reads orders, "KEY AMOUNT", from its input, and pays them all at once through its language's
client, with the JSON that its language writes. The work is a call to the bank at $BANK, whose
receipt is the response's body. For each order the racer prints its answer as a line of JSON.
"""

import json
import os
import random
import re
import sys
import threading
import uuid
from collections import defaultdict
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from subprocess import PIPE

import httpx
import pytest

from processes import PATIENCE, eventually, killing
from semel.v1 import ledger_pb2 as pb

FOLDER = Path(__file__).parent
COMMANDS = {
    "rust": [os.environ["RUST_RACER"]],
    "python": [sys.executable, FOLDER / "racer.py"],
    "node": ["node", FOLDER / "racer.mjs"],
}
WAVES, WAVE_SIZE = 10, 30


class Bank(ThreadingTCPServer):
    """Pays whenever it is asked to. Its answers for the keys in `slow` wait for `may_answer`."""

    request_queue_size = 128
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Payment)
        self.payments = defaultdict(list)
        self.slow, self.may_answer = set(), threading.Event()


class Payment(StreamRequestHandler):
    def handle(self):
        language, key = self.rfile.readline().decode().split()
        receipt = b"\xff\x00" + uuid.uuid4().bytes
        self.server.payments[key].append((language, receipt))
        if key in self.server.slow:
            self.server.may_answer.wait(PATIENCE)
        self.wfile.write(receipt)


class Racer:
    def __init__(self, process):
        self.process, self.reports = process, []
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        for line in self.process.stdout:
            self.reports.append(json.loads(line))

    def order(self, key, amount=100):
        print(key, amount, file=self.process.stdin, flush=True)

    def answer(self, key):
        def find():
            assert self.process.poll() is None
            assert not [report for report in self.reports if "error" in report]
            return next((report for report in self.reports if report.get("key") == key), None)

        return eventually(find)


@pytest.fixture
def bank():
    with Bank() as bank:
        threading.Thread(target=bank.serve_forever).start()
        yield bank
        bank.shutdown()


@pytest.fixture
def replicas(processes):
    etcd = processes.etcd()
    return {language: processes.replica(etcd) for language in COMMANDS}


@pytest.fixture
def racers(processes, replicas, bank):
    """Each knows all three replicas, and has settled on its own, which was the only one up."""
    environment = {
        **os.environ,
        "REPLICAS": ",".join(replica.url for replica in replicas.values()),
        "BANK": "{}:{}".format(*bank.server_address),
    }
    options = {"env": environment, "stdin": PIPE, "stdout": PIPE, "encoding": "utf-8"}
    racers = {
        language: Racer(processes.enter_context(killing(command, **options)))
        for language, command in COMMANDS.items()
    }
    for replica in replicas.values():
        replica.kill()
    for language, racer in racers.items():
        replicas[language].start()
        racer.order(f"first-{language}")
        racer.answer(f"first-{language}")
        replicas[language].kill()
    for replica in replicas.values():
        replica.start()
    return racers


def keys_granted(replica):
    metrics = httpx.get(replica.ready_url.replace("readyz", "metrics"), trust_env=False).text
    counts = re.findall(r'^semel_calls_total\{.*outcome="ACQUIRED".*\} (\d+)', metrics, re.M)
    return sum(map(int, counts))


@pytest.mark.parametrize("victim", COMMANDS)
def test_each_key_runs_once_and_replays_in_every_language(bank, replicas, racers, victim):
    # When the replica dies, each language is at work on one key and waiting for the other two.
    bank.slow = {f"slow-{language}" for language in racers}
    for language, racer in racers.items():
        racer.order(f"slow-{language}")
    eventually(lambda: bank.slow <= set(bank.payments))
    eventually(lambda: keys_granted(replicas[victim]))
    for language, racer in racers.items():
        for key in bank.slow - {f"slow-{language}"}:
            racer.order(key)

    keys, chance = sorted(bank.slow), random.Random(1)
    for wave in range(WAVES):
        orders = [(racer, f"{wave}-{n}") for n in range(WAVE_SIZE) for racer in racers.values()]
        chance.shuffle(orders)
        for number, (racer, key) in enumerate(orders):
            racer.order(key)
            if (wave, number) == (WAVES // 2, len(orders) // 2):
                racer.answer(key)
                replicas[victim].kill()
                bank.may_answer.set()
        for racer, key in orders:
            racer.answer(key)
        keys += {key for _, key in orders}

    replays = set()
    for key in keys:
        answers = {language: racer.answer(key) for language, racer in racers.items()}
        assert len(bank.payments[key]) == 1, key
        [(payer, receipt)] = bank.payments[key]
        assert len({answer["sent"] for answer in answers.values()}) == 3
        for language, answer in answers.items():
            outcome, headers = pb.OUTCOME_ACQUIRED, [["Paid-By", payer]]
            if language != payer:
                outcome, headers = pb.OUTCOME_REPLAYED, [*headers, ["Idempotent-Replayed", "true"]]
                replays.add((payer, language))
            expected = {
                "outcome": outcome,
                "status": 201,
                "headers": headers,
                "body": receipt.hex(),
            }
            assert answer == {**answer, **expected}
    assert len(replays) == 6


def test_another_amount_is_a_conflict_in_every_language(bank, racers):
    for language, racer in racers.items():
        for other in racers.keys() - {language}:
            racer.order(f"first-{other}", amount=100.01)
            assert racer.answer(f"first-{other}")["outcome"] == pb.OUTCOME_CONFLICT
    assert [len(payments) for payments in bank.payments.values()] == [1, 1, 1]
