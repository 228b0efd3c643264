"""Batch, whose items are resent and withdrawn as calls of their own would be."""

import pytest

from processes import PATIENCE
from semel.v1 import ledger_pb2 as pb
from witness import PAID, SECOND


def batch(*calls):
    items = [{call.DESCRIPTOR.name.removesuffix("Request").lower(): call} for call in calls]
    return pb.BatchRequest(items=items)


def results(order):
    return [getattr(item, item.WhichOneof("result")) for item in order.result().items]


def test_items_are_answered_in_order_and_each_on_its_own(client, reserve):
    reserves = [reserve("done"), reserve("freed")]
    done, freed, duplicate, bad = results(
        client.call(batch(*reserves, reserve("done"), reserve(namespace="nowhere")))
    )
    assert duplicate.outcome == pb.OUTCOME_IN_PROGRESS
    assert bad.reason == pb.ERROR_REASON_UNKNOWN_NAMESPACE

    token = done.reservation.token
    extend = pb.ExtendRequest(token=token, hold=60 * SECOND, checkpoint={"step": 1})
    [extended] = results(client.call(batch(extend)))
    assert extended.hold.seconds >= 60
    endings = batch(
        pb.CommitRequest(token=token, response=PAID),
        pb.ReleaseRequest(token=freed.reservation.token, no_effect=True),
        pb.CommitRequest(token="nonsense"),
    )
    kinds = [type(result) for result in results(client.call(endings))]
    assert kinds == [pb.CommitResponse, pb.ReleaseResponse, pb.Failure]

    replay, again = results(client.call(batch(*reserves)))
    assert (replay.response.body, again.outcome) == (b"paid", pb.OUTCOME_ACQUIRED)


def test_a_response_too_large_to_send_does_not_fail_its_batch(client, reserve):
    reserves = batch(reserve("small"), reserve("large"))
    small, large = (reply.reservation.token for reply in results(client.call(reserves)))
    commits = batch(
        pb.CommitRequest(token=small, response=PAID),
        pb.CommitRequest(token=large, response=pb.Response(body=bytes(5 << 20))),
    )
    client.call(commits).result()
    outcomes = [reply.outcome for reply in results(client.call(reserves))]
    assert outcomes == [pb.OUTCOME_REPLAYED, pb.OUTCOME_NOT_REPLAYABLE]


def test_replays_that_do_not_fit_their_batch_are_fetched(client, witness, reserve):
    reserves, size = [reserve(str(number)) for number in range(6)], 1_000_000
    for request in reserves:
        commit = pb.CommitRequest(token=witness.acquire(request), response={"body": bytes(size)})
        witness.stub.Commit(commit, PATIENCE)
    items = client.call(batch(*reserves)).result().items
    assert [len(item.reserve.response.body) for item in items] == [size] * 6


def test_a_batch_whose_reply_is_lost_gets_its_reservations(deafened, link, witness, reserve):
    order = deafened(resend_for_ms=PATIENCE * 1000).call(batch(reserve("a"), reserve("b")))
    witness.wait_for(reserve("b"), pb.STATE_IN_PROGRESS)
    link.mend()
    assert [reply.reservation.attempt for reply in results(order)] == [1, 1]


def test_a_batch_that_applied_but_failed_is_withdrawn(deafened, link, witness, reserve):
    order = deafened(resend_for_ms=0).call(batch(reserve()))
    witness.wait_for(reserve(), pb.STATE_IN_PROGRESS)
    link.cut()
    order.error("ledger")
    link.mend()
    witness.wait_for(reserve(), None)


@pytest.mark.not_for("node", reason="its requests have no `attempt_id`")
def test_a_reserve_whose_id_the_caller_chose_is_not_withdrawn(deafened, link, witness, reserve):
    client, chosen = deafened(resend_for_ms=0), reserve("chosen", attempt_id="mine")
    order = client.call(batch(chosen, reserve()))
    for request in (chosen, reserve()):
        witness.wait_for(request, pb.STATE_IN_PROGRESS)
    link.cut()
    order.error("ledger")
    link.mend()
    witness.wait_for(reserve(), None)
    client.close().result()
    # Its caller can still come back for the reservation.
    assert witness.state(chosen) == pb.STATE_IN_PROGRESS


def test_a_batch_outlasts_an_outage_of_the_store(processes, connect, reserve):
    etcd = processes.etcd()
    replica = processes.replica(etcd)
    etcd.kill()
    reserves = batch(reserve(namespace="nowhere"), reserve())
    patient = connect(replica.url, resend_for_ms=PATIENCE * 1000).call(reserves)
    [failed] = results(connect(replica.url, resend_for_ms=0).call(batch(reserve("other"))))
    assert failed.reason == pb.ERROR_REASON_STORE_UNAVAILABLE
    etcd.start()
    refused, acquired = results(patient)
    assert refused.reason == pb.ERROR_REASON_UNKNOWN_NAMESPACE
    assert acquired.outcome == pb.OUTCOME_ACQUIRED
