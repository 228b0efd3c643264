"""A client that races for keys on all replicas, retries, and remembers its answers."""

import itertools
import random
import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
from tools import Failed, eventually

from semel.v1 import ledger_pb2 as api
from semel.v1 import ledger_pb2_grpc as services

RACERS = 3
PASSING = {"UNAVAILABLE", "UNKNOWN", "CANCELLED", "INTERNAL", "DEADLINE_EXCEEDED"}


class Ledger:
    """Sends each call to any ready replica, and again unchanged until one answers."""

    def __init__(self, release):
        self.release = release
        self.token = release.namespace.secret(f"{release.name}-token", "token")
        self.resent = 0
        self.stubs, self.forwards = {}, {}
        self.lock = threading.Lock()

    def call(self, method, request):
        metadata = [("authorization", f"Bearer {self.token}")]
        deadline = time.monotonic() + 300
        while True:
            pod, stub = random.choice(eventually("a replica is ready", self.replicas))
            try:
                return getattr(stub, method)(request, metadata=metadata, timeout=10)
            except grpc.RpcError as error:
                if error.code().name not in PASSING or time.monotonic() > deadline:
                    raise
                with self.lock:
                    self.resent += 1
                    if self.stubs.get(pod) is stub:
                        self.drop(pod)

    def replicas(self):
        with self.lock:
            if len(self.stubs) < 3:
                for pod in set(self.release.ready("ledger")) - set(self.stubs):
                    with suppress(Failed):  # It has just gone.
                        self.connect(pod)
            return list(self.stubs.items())

    def connect(self, pod):
        forward = self.forwards[pod] = ExitStack()
        address = forward.enter_context(self.release.namespace.forward(pod, 50051))
        self.stubs[pod] = services.LedgerStub(grpc.insecure_channel(address))

    def drop(self, pod):
        del self.stubs[pod]
        self.forwards.pop(pod).close()

    def close(self):
        for forward in self.forwards.values():
            forward.close()


class Load:
    def __init__(self, ledger):
        self.ledger = ledger
        self.grants = defaultdict(list)
        self.committed = {}
        self.wrong = []
        self.turns = itertools.count()
        self.stopping = threading.Event()
        self.pool = ThreadPoolExecutor(2 * RACERS)
        self.workers = [self.pool.submit(self.work) for _ in range(2 * RACERS)]

    def work(self):
        # Workers wake together, so that the racers for a key really meet.
        while not self.stopping.wait(0.1 - time.monotonic() % 0.1):
            self.request(f"key-{next(self.turns) // RACERS}")
            if self.committed:
                self.request(random.choice(list(self.committed)))

    def request(self, key):
        """Does what an API would do with one request."""
        attempt, saved = str(uuid.uuid4()), self.committed.get(key)
        name = api.Key(namespace="load", scope="acme", value=key)
        answer = self.ledger.call("Reserve", api.ReserveRequest(key=name, attempt_id=attempt))
        outcome = api.Outcome.Name(answer.outcome)
        if saved and (outcome, answer.response.body) != ("OUTCOME_REPLAYED", saved):
            self.wrong.append(f"{key} lost its response, and got {outcome}")
        if outcome == "OUTCOME_ACQUIRED":
            self.grants[key].append(attempt)
            response = api.Response(status=201, body=attempt.encode())
            commit = api.CommitRequest(token=answer.reservation.token, response=response)
            self.ledger.call("Commit", commit)
            self.committed[key] = response.body
        elif outcome not in ("OUTCOME_REPLAYED", "OUTCOME_IN_PROGRESS"):
            self.wrong.append(f"{key} got {outcome}")

    def faults(self):
        twice = [f"{key} was granted twice" for key, to in list(self.grants.items()) if len(to) > 1]
        return self.wrong + twice

    def goes_on(self):
        """Waits for 50 more commits, and fails on anything wrong so far."""
        goal = len(self.committed) + 50
        eventually(
            "the load goes on",
            lambda: len(self.committed) >= goal or any(it.done() for it in self.workers),
        )
        for worker in self.workers:
            assert not worker.done(), worker.exception()
        assert self.faults() == []

    def stop(self):
        self.stopping.set()
        for worker in self.workers:
            worker.result()

    def replay_all(self):
        keys = {f"key-{turn // RACERS}" for turn in range(next(self.turns))}
        assert keys == set(self.committed), "a key was granted to nobody"
        list(self.pool.map(self.request, keys))
