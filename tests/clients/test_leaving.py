"""Callers that give up, and programs that shut down."""

import pytest

from semel.v1 import ledger_pb2 as pb
from witness import PAID, SECOND

# Longer than a closing client waits for a withdrawal, which is all that it may give up on.
LONG_OUTAGE = 3


def test_close_waits_for_the_work_under_way(client, witness, reserve):
    work = client.once(reserve()).work()
    closing = client.close()
    assert closing.is_waiting_after(0.2)
    work.finish(PAID)
    closing.result()
    assert witness.state(reserve()) == pb.STATE_COMMITTED


def test_close_waits_for_the_commits_under_way(connect, link, witness, reserve):
    client, requests = connect(link.url), [reserve(str(number)) for number in range(20)]
    works = [client.once(request).work() for request in requests]
    link.cut()
    for work in works:
        work.finish(PAID)
    closing = client.close()
    assert closing.is_waiting_after(LONG_OUTAGE)
    link.mend()
    closing.result()
    assert {witness.state(request) for request in requests} == {pb.STATE_COMMITTED}


def test_close_gives_up_a_withdrawal_while_the_ledger_is_away(deafened, link, witness, reserve):
    client = deafened(resend_for_ms=0)
    run = client.once(reserve())
    witness.wait_for(reserve(), pb.STATE_IN_PROGRESS)
    link.cut()
    run.unworked().error("ledger")
    client.close().result()


def test_a_closed_client_starts_no_work(client, witness, reserve):
    client.complete(reserve("connects"), PAID)
    client.close().result()
    client.once(reserve()).unworked().error("other")
    assert witness.state(reserve()) is None


@pytest.mark.cancels
def test_a_caller_that_gives_up_during_its_reserve_frees_the_key(deafened, link, witness, reserve):
    run = deafened().once(reserve())
    witness.wait_for(reserve(), pb.STATE_IN_PROGRESS)
    run.cancel()
    link.mend()
    witness.wait_for(reserve(), None)
    run.unworked()


@pytest.mark.cancels
def test_a_caller_that_gives_up_waiting_takes_no_key(client, witness, reserve):
    token = witness.acquire(reserve())
    run = client.once(reserve(wait=50 * SECOND))
    assert run.is_waiting_after(0.2)
    run.cancel()
    run.unworked()
    witness.stub.Release(pb.ReleaseRequest(token=token, no_effect=True))
    client.close().result()
    assert witness.state(reserve()) is None


@pytest.mark.cancels
def test_a_caller_that_gives_up_during_the_work_abandons_it(client, witness, reserve):
    client.once(reserve(hold=SECOND)).work().run.cancel()
    witness.wait_for(reserve(), pb.STATE_ABANDONED)


@pytest.mark.cancels
def test_a_caller_that_gives_up_after_the_work_loses_no_commit(connect, link, witness, reserve):
    client = connect(link.url)
    work = client.once(reserve()).work()
    link.cut()
    run = work.finish(PAID)
    link.wait_for_knock()
    run.cancel()
    closing = client.close()
    assert closing.is_waiting_after(0.2)
    link.mend()
    closing.result()
    assert witness.state(reserve()) == pb.STATE_COMMITTED
