"""What a receipt adds to a request. docs/performance.md has the method."""

import time
import uuid
from statistics import median

from rig import Database, Worker, post, start_replica

ROUNDS = 5
ROUND_SECONDS = 2
PAIRS = {"python": ("python-bare", "psycopg"), "node": ("node-bare", "pg")}


def one_round(worker, ledger):
    """The median seconds of a request without a receipt and with one. The two take turns."""
    times = {adapter: [] for adapter in PAIRS[worker.language]}
    end = time.monotonic() + ROUND_SECONDS
    while time.monotonic() < end:
        for adapter, taken in times.items():
            began = time.perf_counter()
            answer = post(worker.url, adapter, ledger, uuid.uuid4().hex)
            taken.append(time.perf_counter() - began)
            assert answer.status_code == 201
    return [median(taken) for taken in times.values()]


def test_what_a_receipt_adds(processes, etcd):
    ledger = start_replica(processes, etcd, "measure", "").url
    database = processes.enter_context(Database())
    print("\n| Library | Without a receipt | With a receipt | Ratio |\n|---|---|---|---|")
    for language, (_, library) in PAIRS.items():
        worker = processes.start(Worker(language, database))
        _warm_up, *rounds = (one_round(worker, ledger) for _ in range(1 + ROUNDS))
        bare, full = (median(column) * 1000 for column in zip(*rounds, strict=True))
        ratios = [full / bare for bare, full in rounds]
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| `{library}` | {bare:.1f} ms | {full:.1f} ms | {ratio} |")
