"""Lost calls, dead replicas, lapsed holds and callers that give up."""

import asyncio
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import semel
from network import always, times, until
from processes import PATIENCE, eventually
from semel.v1 import ledger_pb2 as pb
from works import PAID, SECOND, never, pay

Item = pb.BatchRequest.Item


def test_lost_replies_run_and_charge_once(connect, network, reserve):
    network.after.update(Reserve=times(3), Commit=times(3))
    answer = connect(network.url).once(reserve(namespace="limited"), pay)
    assert (answer.outcome, answer.usage[0].used) == (pb.OUTCOME_ACQUIRED, 1)
    assert len(network.metadata["Reserve"]) == len(network.metadata["Commit"]) == 4


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_a_commit_moves_to_another_replica(processes, etcd, network, reserve, state, harm):
    doomed = processes.replica(etcd)
    network.before["*"] = always

    def work(_attempt):
        doomed.process.send_signal(harm)
        network.before.clear()
        return PAID

    with semel.Client([doomed.url, network.url]) as client:
        client.once(reserve(), work)
    assert state() == pb.STATE_COMMITTED


def test_a_reserve_that_failed_is_withdrawn(network, reserve, state):
    network.after["*"] = always
    with semel.Client(network.url, resend_for=0) as client:
        with pytest.raises(semel.NotReserved) as failure:
            client.once(reserve(), never)
        assert (failure.value.reason, state()) == (None, pb.STATE_IN_PROGRESS)
        network.after.clear()
        eventually(lambda: state() is None)


def test_a_commit_that_never_arrives_hands_back_the_response(connect, network, reserve):
    network.before["Commit"] = always
    with pytest.raises(semel.NotCommitted) as failure:
        connect(network.url, commit_for=0.1).once(reserve(), pay)
    assert failure.value.response == PAID


def test_a_commit_is_sent_again_while_the_ledger_is_full(connect, network, reserve, state):
    network.before["Commit"] = times(3, grpc.StatusCode.RESOURCE_EXHAUSTED)
    connect(network.url).once(reserve(), pay)
    assert state() == pb.STATE_COMMITTED


@pytest.mark.parametrize("code", [grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.OUT_OF_RANGE])
def test_a_commit_that_can_never_succeed_is_sent_once(connect, network, reserve, code):
    network.before["Commit"] = times(1, code)
    with pytest.raises(semel.NotCommitted, match=code.name):
        connect(network.url).once(reserve(), pay)


def test_the_hold_is_extended_while_the_work_blocks_its_loop(ledger, reserve, state):
    async def work(_attempt):
        # Past the hold, and the 3 seconds that it may take to lapse.
        time.sleep(6)  # noqa: ASYNC251
        eventually(lambda: state() == pb.STATE_IN_PROGRESS)
        return PAID

    async def main():
        async with semel.AsyncClient(ledger.url) as client:
            return await client.once(reserve(hold=2 * SECOND), work)

    assert asyncio.run(main()).outcome == pb.OUTCOME_ACQUIRED


def test_work_learns_that_it_is_lost_and_cannot_commit(connect, network, direct, reserve, state):
    network.before["Extend"] = always

    def work(attempt):
        assert attempt.wait_lost(PATIENCE)
        eventually(lambda: state() == pb.STATE_ABANDONED)
        direct.once(reserve(resume=True), pay)
        network.before.clear()
        with pytest.raises(semel.LedgerError, match="RESERVATION_LOST"):
            attempt.checkpoint(1)
        assert attempt.is_lost
        return pb.Response(body=b"late")

    with pytest.raises(semel.NotCommitted, match="RESERVATION_LOST"):
        connect(network.url).once(reserve(hold=SECOND), work)
    assert direct.once(reserve(), never).response.body == b"paid"


def test_a_lapsed_hold_is_won_back(network, reserve, state):
    network.before["Extend"] = always

    def work(attempt):
        eventually(lambda: state() == pb.STATE_ABANDONED)
        assert attempt.is_lost
        network.before.clear()
        eventually(lambda: not attempt.is_lost)
        return PAID

    with semel.Client(network.url, resend_for=0) as client:
        client.once(reserve(hold=SECOND), work)
    assert state() == pb.STATE_COMMITTED


@pytest.mark.parametrize(
    ("during", "ending"),
    [("Reserve", None), ("work", pb.STATE_ABANDONED), ("Commit", pb.STATE_COMMITTED)],
)
def test_a_cancelled_caller_leaves_its_key_settled(network, reserve, state, during, ending):
    client, cancelled = semel.AsyncClient(network.url), threading.Event()
    network.before[during] = until(cancelled)

    async def work(attempt):
        if during == "work":
            network.metadata["work"].append({})
            await attempt.wait_lost()
        return PAID

    async def main():
        once = asyncio.create_task(client.once(reserve(), work))
        await asyncio.to_thread(eventually, lambda: network.metadata[during])
        once.cancel()
        with pytest.raises(asyncio.CancelledError):
            await once

    asyncio.run(main())
    cancelled.set()
    asyncio.run(client.close())
    assert network.metadata["Commit"] or network.metadata["Release"]
    assert state() == ending


def test_a_batch_whose_reply_is_lost_gets_its_reservations(connect, network, reserve):
    client = connect(network.url)
    network.after["Batch"] = times(1)
    reserves = pb.BatchRequest(items=[Item(reserve=reserve(key)) for key in "ab"])
    small, large = (item.reserve.reservation.token for item in client.batch(reserves).items)

    commits = [
        pb.CommitRequest(token=small, response=PAID),
        pb.CommitRequest(token=large, response=pb.Response(body=bytes(5 << 20))),
        pb.CommitRequest(token="nonsense"),
    ]
    results = client.batch(pb.BatchRequest(items=[Item(commit=commit) for commit in commits]))
    assert [item.WhichOneof("result") for item in results.items] == ["commit", "commit", "failure"]
    outcomes = [item.reserve.outcome for item in client.batch(reserves).items]
    assert outcomes == [pb.OUTCOME_REPLAYED, pb.OUTCOME_NOT_REPLAYABLE]


def test_a_batch_that_failed_is_withdrawn(connect, network, direct, reserve, state):
    network.after["Batch"] = always
    client, chosen = connect(network.url, resend_for=0), reserve("chosen", attempt_id="mine")
    with pytest.raises(semel.LedgerError):
        client.batch(pb.BatchRequest(items=[Item(reserve=reserve()), Item(reserve=chosen)]))
    client.close()
    assert state() is None
    # Whoever chose an `attempt_id` can still come back for its reservation.
    assert direct.get(pb.GetRequest(key=chosen.key)).record.state == pb.STATE_IN_PROGRESS


def test_a_cancelled_batch_is_withdrawn(network, reserve, state):
    client, cancelled = semel.AsyncClient(network.url), threading.Event()
    network.after["Batch"] = until(cancelled)

    async def main():
        batch = asyncio.create_task(client.batch(pb.BatchRequest(items=[Item(reserve=reserve())])))
        await asyncio.to_thread(eventually, state)
        batch.cancel()
        await asyncio.wait([batch])
        cancelled.set()
        await client.close()

    asyncio.run(main())
    assert state() is None


def test_a_batch_outlasts_an_outage_of_the_store(processes, reserve):
    etcd = processes.etcd()
    url = processes.replica(etcd).url
    items = [Item(reserve=reserve(namespace="nowhere")), Item(reserve=reserve())]
    etcd.kill()
    with semel.Client(url, resend_for=PATIENCE) as patient, ThreadPoolExecutor() as pool:
        results = pool.submit(patient.batch, pb.BatchRequest(items=items))
        with semel.Client(url, resend_for=0) as hasty:
            [failed] = hasty.batch(pb.BatchRequest(items=[Item(reserve=reserve("other"))])).items
        assert failed.failure.reason == pb.ERROR_REASON_STORE_UNAVAILABLE
        etcd.start()
        refused, acquired = results.result().items
    assert refused.failure.reason == pb.ERROR_REASON_UNKNOWN_NAMESPACE
    assert acquired.reserve.outcome == pb.OUTCOME_ACQUIRED
