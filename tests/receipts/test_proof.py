"""Many keys, with racing retries, while workers and replicas are killed and frozen."""

import os
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import semel
from processes import PATIENCE, eventually
from rig import (
    ADAPTERS,
    AFTER_COMMIT,
    BARE,
    BEFORE_COMMIT,
    ROLES,
    Database,
    Worker,
    post,
    start_replica,
)
from semel.v1 import ledger_pb2 as pb

KEYS = int(os.environ.get("SEMEL_TEST_KEYS", 1000))
RACERS = 3
# The gateway takes `resume` from the policy.
POLICY = 'hold = "2s"\nresume = true'


class Site:
    """Two replicas, a gateway and two workers in each language, with their clients."""

    def __init__(self, processes, etcd, database, adapters, name):
        self.database, self.adapters = database, adapters
        self.replicas = [start_replica(processes, etcd, name, POLICY) for _ in range(2)]
        self.ledger = ",".join(replica.url for replica in self.replicas)
        languages = [*dict.fromkeys(adapters.values())] * 2
        self.workers = [processes.start(Worker(language, database)) for language in languages]
        self.gateway = processes.semel(
            "gateway",
            f"--ledger={self.ledger}",
            f"--upstream={self.workers[0].url}",
            "--scope=const:acme",
        )
        self.answers = defaultdict(list)
        self.is_over = threading.Event()
        self.threads = ThreadPoolExecutor(RACERS * 4)
        self.victims = ThreadPoolExecutor(RACERS + 1)
        processes.callback(self.is_over.set)

    def send(self, key, worker):
        """Sends the key once, through any library of the worker's, at any isolation level."""
        if key.startswith("gateway"):
            url, adapter = self.gateway.url, "gateway"
        else:
            url = worker.url
            adapter = random.choice(
                [a for a in self.adapters if self.adapters[a] == worker.language]
            )
        answer = post(url, adapter, self.ledger, key, role=random.choice(ROLES))
        if answer and answer.status_code == 201:
            self.answers[key].append((answer.headers["x-payout"], answer.content))
        return answer

    def retry(self, key, workers=None):
        """Retries as an end user would. An answer that calls for an operator fails the test."""
        give_up = time.monotonic() + 3 * PATIENCE
        while not self.is_over.is_set():
            answer = self.send(key, random.choice(workers or self.workers))
            if answer and answer.status_code == 201:
                return
            if answer and answer.status_code < 500:
                assert "idempotency_in_progress" in answer.text
            assert time.monotonic() < give_up, answer and answer.text
            time.sleep(random.uniform(0.1, 0.4))

    def race(self, keys, racers=RACERS):
        return [self.threads.submit(self.retry, key) for key in keys for _ in range(racers)]

    def harm(self, key, worker, place, is_killed):
        """Kills or freezes the worker as it serves the key, and has others take the key over."""
        others = [other for other in self.workers if other is not worker]
        with ExitStack() as until_taken_over:
            with self.database.holding(key, place) as held:
                first = self.victims.submit(self.retry, key, [worker])
                eventually(held)
                attempt = self.record(key).attempt
                if is_killed:
                    worker.kill()
                else:
                    until_taken_over.enter_context(worker.frozen())
            retries = [self.victims.submit(self.retry, key, others) for _ in range(RACERS)]
            if is_killed:
                worker.start()
            else:
                eventually(lambda: self.record(key).attempt > attempt)
        wait([first, *retries])

    def kill_replica(self, number):
        self.replicas[number].kill()
        self.replicas[number].start()

    def lose_ledger(self):
        for replica in self.replicas:
            replica.kill()
        for replica in self.replicas:
            replica.command = [f"{w}-empty" if "--etcd-prefix" in w else w for w in replica.command]
            replica.start()

    def record(self, key):
        with semel.Client(self.ledger) as client:
            return client.get(pb.GetRequest(key=pb.Key(scope="acme", value=key))).record

    def paid_twice(self):
        paid = Counter(key for (key,) in self.database.sql("SELECT key FROM payouts"))
        return {key for key, count in paid.items() if count > 1}


def wait(futures):
    for future in futures:
        future.result()


@pytest.fixture
def database():
    with Database("fsync=off") as database:
        yield database


def test_each_key_is_paid_exactly_once(processes, etcd, database):
    site = Site(processes, etcd, database, ADAPTERS, "proof")
    half = len(site.workers) // 2
    harms = [
        (f"harmed-{worker.language}-{place}-{is_killed}", worker, place, is_killed)
        for is_killed, workers in ((True, site.workers[:half]), (False, site.workers[half:]))
        for place in (BEFORE_COMMIT, AFTER_COMMIT)
        for worker in workers
    ]
    faults = [(site.harm, *harm) for harm in harms]
    faults[2:2] = [(site.kill_replica, 0)]
    faults[6:6] = [(site.lose_ledger,)]
    faults[9:9] = [(site.kill_replica, 1)]
    keys = [f"{'key' if n % 10 else 'gateway'}-{n}" for n in range(KEYS - len(harms))]

    # Each fault strikes while its share of the keys is being served.
    for number, (fault, *arguments) in enumerate(faults):
        racing = site.race(keys[number :: len(faults)])
        racing[len(racing) // 4].result()
        fault(*arguments)
        wait(racing)
    keys += [key for key, *_ in harms]
    wait(site.race(keys, racers=1))

    payouts = database.sql("SELECT key, id FROM payouts")
    assert sorted(key for key, _ in payouts) == sorted(keys)
    for key, payout in payouts:
        assert len(site.answers[key]) > RACERS
        assert set(site.answers[key]) == {(payout, payout.encode())}
    with semel.Client(site.ledger) as client:
        found = (client.get(pb.GetRequest(key=pb.Key(scope="acme", value=key))) for key in keys)
        assert {reply.record.state for reply in found} == {pb.STATE_COMMITTED}


def test_keys_are_paid_twice_without_receipts(processes, etcd, database):
    site = Site(processes, etcd, database, BARE, "bare")
    site.harm("killed", site.workers[1], AFTER_COMMIT, is_killed=True)
    site.harm("frozen", site.workers[0], BEFORE_COMMIT, is_killed=False)
    assert site.paid_twice() == {"killed", "frozen"}

    keys = [f"key-{number}" for number in range(10)]
    wait(site.race(keys))
    site.lose_ledger()
    wait(site.race(keys))
    assert site.paid_twice() == {"killed", "frozen", *keys}
