"""What is particular to Python. tests/clients has the cases that every client shares."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import semel
from network import until
from processes import PATIENCE, eventually
from semel.v1 import ledger_pb2 as pb

PAID = pb.Response(status=201, body=b"paid")


def raising(error):
    def work(_attempt):
        raise error

    return work


@pytest.mark.parametrize(
    ("urls", "complaint"),
    [("http://127.0.0.1, http://", "must have a host"), ("http://127.0.0.1:port", "Port")],
)
def test_bad_urls_are_refused_at_once(urls, complaint):
    with pytest.raises(ValueError, match=complaint):
        semel.Client(urls)


def test_threads_share_a_request_and_a_response_which_are_never_changed(direct, reserve):
    def make_request():
        return reserve(namespace="limited", wait=timedelta(seconds=60))

    request, runs = make_request(), []

    def work(attempt):
        runs.append(attempt.reservation.attempt)
        return PAID

    with ThreadPoolExecutor(16) as pool:
        bodies = set(pool.map(lambda _: direct.once(request, work).response.body, range(16)))
    assert (runs, bodies) == ([1], {b"paid"})
    assert (request, len(PAID.headers)) == (make_request(), 0)


def test_an_abandoned_record_names_the_exception(direct, reserve):
    with pytest.raises(KeyError):
        direct.once(reserve(), raising(KeyError("a secret")))
    assert direct.get(pb.GetRequest(key=reserve().key)).record.release_reason == "KeyError"


def test_work_that_returns_no_response_abandons_the_attempt(direct, reserve, state):
    with pytest.raises(TypeError, match="must return a Response, not dict"):
        direct.once(reserve(), lambda _: {"status": 201})
    assert state() == pb.STATE_ABANDONED


def test_no_effect_from_inner_work_does_not_free_the_outer_key(direct, reserve, state):
    with pytest.raises(semel.NoEffect):
        direct.once(reserve(), lambda _: direct.once(reserve("inner"), raising(semel.NoEffect())))
    assert state() == pb.STATE_ABANDONED
    assert direct.once(reserve("inner"), lambda _: PAID).outcome == pb.OUTCOME_ACQUIRED


def test_waiting_to_be_lost_ends_after_the_given_time(direct, reserve):
    def work(attempt):
        assert not attempt.wait_lost(0.01)
        return PAID

    assert direct.once(reserve(method="GET"), work).outcome == pb.OUTCOME_EXEMPT


def test_the_hold_is_extended_while_the_work_blocks_its_loop(ledger, reserve, state):
    async def work(_attempt):
        # Past the hold, and the 3 seconds that it may take to lapse.
        time.sleep(6)  # noqa: ASYNC251
        eventually(lambda: state() == pb.STATE_IN_PROGRESS)
        return PAID

    async def main():
        async with semel.AsyncClient(ledger.url) as client:
            return await client.once(reserve(hold=timedelta(seconds=2)), work)

    assert asyncio.run(main()).outcome == pb.OUTCOME_ACQUIRED


def test_a_cancelled_batch_is_withdrawn(network, reserve, state):
    client, cancelled = semel.AsyncClient(network.url), threading.Event()
    network.after["Batch"] = until(cancelled)

    async def main():
        batch = asyncio.create_task(client.batch(pb.BatchRequest(items=[{"reserve": reserve()}])))
        await asyncio.to_thread(eventually, state)
        batch.cancel()
        await asyncio.wait([batch])
        cancelled.set()
        await client.close()

    asyncio.run(main())
    assert state() is None


def test_a_client_made_before_a_fork_works_on_both_sides(ledger):
    program = f"""
import os, semel
from semel.v1.ledger_pb2 import AdmitRequest
client = semel.Client({ledger.url!r})
if os.fork():
    os.wait()
print(client.admit(AdmitRequest(scope="forks")).admitted)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], timeout=PATIENCE)
    assert printed.split() == [b"True", b"True"]
