"""Holds that are kept, that lapse, and that another attempt takes over."""

from processes import eventually
from semel.v1 import ledger_pb2 as pb
from witness import PAID, SECOND


def test_holds_are_extended_while_the_work_runs(client, witness, reserve, scope):
    hold, scopes = 4 * SECOND, [scope, f"{scope}-metered"]
    runs = [
        client.once(reserve(hold=hold)),
        # Work without a key holds a place under a limit on concurrency.
        client.once(reserve(namespace="jobs", method="GET", hold=hold)),
        client.meter(pb.AdmitRequest(namespace="jobs", scope=scopes[1], hold=hold)),
    ]
    works = [run.work() for run in runs]
    witness.outlast(hold)
    assert witness.state(reserve()) == pb.STATE_IN_PROGRESS
    assert [witness.used("jobs", scope) for scope in scopes] == [1, 1]
    for work in works:
        assert not work.is_lost()
        work.finish(PAID).result()


def test_work_whose_place_has_lapsed_is_told(connect, link, scope):
    request = pb.AdmitRequest(namespace="jobs", scope=scope, hold=SECOND)
    work = connect(link.url).meter(request).work()
    link.cut()
    work.wait_lost()
    link.mend()
    assert work.finish(PAID).result().admitted


def test_work_whose_hold_ran_out_is_told_and_still_commits(connect, link, witness, reserve):
    work = connect(link.url).once(reserve(hold=SECOND)).work()
    link.cut()
    work.wait_lost()
    run = work.finish(PAID)
    link.mend()
    assert run.result().outcome == pb.OUTCOME_ACQUIRED
    assert witness.record(reserve()).response == PAID


def test_a_lapsed_hold_is_won_back(connect, link, witness, reserve, language):
    work = connect(link.url, resend_for_ms=0).once(reserve(hold=SECOND)).work()
    link.cut()
    witness.wait_for(reserve(), pb.STATE_ABANDONED)
    assert work.is_lost()
    link.mend()
    witness.wait_for(reserve(), pb.STATE_IN_PROGRESS)
    # The other languages tell the work by a signal, a context or a future, which cannot be undone.
    if language in ("rust", "python"):
        eventually(lambda: not work.is_lost())
    assert work.finish(PAID).result().outcome == pb.OUTCOME_ACQUIRED


def test_after_a_takeover_the_work_can_save_nothing(connect, link, client, witness, reserve):
    stale = connect(link.url).once(reserve(hold=SECOND)).work()
    link.cut()
    stale.wait_lost()
    witness.wait_for(reserve(), pb.STATE_ABANDONED)
    client.complete(reserve(resume=True), PAID)
    link.mend()

    assert stale.checkpoint(1).error("ledger").reason == "RESERVATION_LOST"
    assert stale.is_lost()
    late = pb.Response(body=b"late")
    error = stale.finish(late).error("not_committed")
    assert (error.reason, error.response) == ("RESERVATION_LOST", late)
    assert client.ask(reserve()).response.body == b"paid"
