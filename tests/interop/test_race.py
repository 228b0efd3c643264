"""Every client races on the same keys, over three replicas of which one is killed.

The racers are the drivers of tests/clients, and this test is the bank that their work calls.
"""

import itertools
import json
import os
import random
import uuid
from collections import defaultdict
from contextlib import closing

import pytest

from processes import eventually
from remote import Driver
from semel.v1 import ledger_pb2 as pb
from witness import SECOND, count

LANGUAGES = os.environ["LANGUAGES"].split()
REPLICAS = 3
WAVES, WAVE_SIZE = 10, 30

# Each racer writes the same JSON in a way of its own, as the JSON libraries of languages do.
SPELLINGS = [
    lambda payout: json.dumps(payout),
    lambda payout: json.dumps(payout, indent=2, ensure_ascii=False),
    lambda payout: json.dumps(payout, sort_keys=True, separators=(",", ":")),
    lambda payout: json.dumps({**payout, "amount": float(payout["amount"])}),
    lambda payout: json.dumps(payout, sort_keys=True, indent="\t"),
]


class Race:
    """Orders payouts, and pays whenever a racer's work begins."""

    def __init__(self, clients):
        self.clients, self.runs, self.payments = clients, {}, defaultdict(list)

    def order(self, language, key, amount=100, is_slow=False):
        """The work of a slow payout goes on until the test calls `pay`."""
        body = SPELLINGS[LANGUAGES.index(language)]({"to": "Zoë", "amount": amount})
        request = pb.ReserveRequest(
            key=pb.Key(scope="interop", value=key),
            payload=pb.Payload(content_type="application/json", body=body.encode()),
            wait=60 * SECOND,
        )
        run = self.runs[language, key] = self.clients[language].once(request)
        if not is_slow:
            run.began.add_done_callback(lambda _: self.pay(language, key))
        return run

    def pay(self, language, key):
        if (run := self.runs[language, key]).began.result() is not None:
            headers = [{"name": "Paid-By", "value": language}]
            receipt = pb.Response(status=201, headers=headers, body=b"\xff\0" + uuid.uuid4().bytes)
            self.payments[key].append((language, receipt))
            run.work().order("return", response=receipt)


@pytest.fixture(scope="session")
def drivers(shared):
    return {language: shared.enter_context(closing(Driver(language))) for language in LANGUAGES}


@pytest.fixture
def replicas(processes):
    etcd = processes.etcd()
    return [processes.replica(etcd) for _ in range(REPLICAS)]


@pytest.fixture
def race(drivers, replicas):
    """Each racer knows every replica, and has settled on one that was the only one up."""
    urls = [replica.url for replica in replicas]
    race = Race({language: driver.connect(urls) for language, driver in drivers.items()})
    for replica in replicas:
        replica.kill()
    for number, replica in enumerate(replicas):
        replica.start()
        for language in LANGUAGES[number::REPLICAS]:
            race.order(language, f"first-{language}").result()
        replica.kill()
    for replica in replicas:
        replica.start()
    yield race
    for client in race.clients.values():
        client.close()


@pytest.mark.parametrize("victim", range(min(REPLICAS, len(LANGUAGES))))
def test_each_key_runs_once_and_replays_in_every_language(replicas, race, victim):
    # When the replica dies, each language is at work on one key and waiting for all the others.
    for language in LANGUAGES:
        race.order(language, f"slow-{language}", is_slow=True).work()
    eventually(lambda: count(replicas[victim], "semel_calls_total", outcome="ACQUIRED"))
    for language, other in itertools.permutations(LANGUAGES, 2):
        race.order(language, f"slow-{other}")

    keys, chance = [f"slow-{language}" for language in LANGUAGES], random.Random(1)
    for wave in range(WAVES):
        keys += (new_keys := [f"{wave}-{number}" for number in range(WAVE_SIZE)])
        orders = list(itertools.product(LANGUAGES, new_keys))
        chance.shuffle(orders)
        for number, order in enumerate(orders):
            run = race.order(*order)
            if (wave, number) == (WAVES // 2, len(orders) // 2):
                run.result()
                replicas[victim].kill()
                for language in LANGUAGES:
                    race.pay(language, f"slow-{language}")
        for order in orders:
            race.runs[order].result()

    replays = set()
    for key in keys:
        answers = {language: race.runs[language, key].result() for language in LANGUAGES}
        assert len(race.payments[key]) == 1, key
        [(payer, receipt)] = race.payments[key]
        for language, answer in answers.items():
            expected = pb.ReserveResponse(outcome=pb.OUTCOME_ACQUIRED, response=receipt)
            if language != payer:
                expected.outcome = pb.OUTCOME_REPLAYED
                expected.response.headers.add(name="Idempotent-Replayed", value="true")
                replays.add((payer, language))
            assert answer == expected
    assert replays == set(itertools.permutations(LANGUAGES, 2))


def test_another_amount_is_a_conflict_in_every_language(race):
    for language, other in itertools.permutations(LANGUAGES, 2):
        answer = race.order(language, f"first-{other}", amount=100.01).result()
        assert answer.outcome == pb.OUTCOME_CONFLICT
    assert [len(payments) for payments in race.payments.values()] == [1] * len(LANGUAGES)
