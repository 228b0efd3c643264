"""Lost replies, dead and frozen replicas, and a ledger that cannot take a Commit yet."""

import signal
from contextlib import closing

import grpc
import httpx
import pytest

from link import refusing
from processes import PATIENCE, eventually, free_addresses
from semel.v1 import ledger_pb2 as pb
from witness import PAID, SECOND, Witness, count

# A new client starts at a replica of its own choosing, so one client could miss the bad replica.
NEW_CLIENTS = 8


def test_a_reserve_whose_reply_is_lost_runs_and_charges_once(deafened, link, witness, reserve):
    request = reserve(namespace="limited")
    run = deafened(resend_for_ms=PATIENCE * 1000).once(request)
    witness.wait_for(request, pb.STATE_IN_PROGRESS)
    link.mend()
    work = run.work()
    answer = work.finish(PAID).result()
    assert (answer.outcome, work.reservation.attempt) == (pb.OUTCOME_ACQUIRED, 1)
    assert answer.usage[0].used == 1


def test_a_commit_whose_reply_is_lost_succeeds(connect, link, witness, reserve):
    work = connect(link.url).once(reserve()).work()
    link.lose_replies()
    run = work.finish(PAID)
    witness.wait_for(reserve(), pb.STATE_COMMITTED)
    assert not run.reply.done()
    link.mend()
    assert run.result().outcome == pb.OUTCOME_ACQUIRED


def test_a_reserve_that_applied_but_failed_is_withdrawn(deafened, link, witness, reserve):
    run = deafened(resend_for_ms=0).once(reserve())
    witness.wait_for(reserve(), pb.STATE_IN_PROGRESS)
    link.cut()
    assert run.unworked().error("ledger").reason == ""
    link.mend()
    witness.wait_for(reserve(), None)


def test_a_call_is_resent_when_its_connection_is_ended_as_a_flood(connect, link, reserve):
    client = connect(link.url)
    client.complete(reserve("connects"), PAID)
    link.scold_for(b"scolded")
    assert client.complete(reserve("scolded"), PAID).outcome == pb.OUTCOME_ACQUIRED
    assert link.scolds_for is None


def test_a_reserve_is_resent_when_a_proxy_takes_it_for_a_flood(connect, link, reserve):
    with refusing(link, grpc.StatusCode.RESOURCE_EXHAUSTED) as refused:
        run = connect(link.url, resend_for_ms=PATIENCE * 1000).once(reserve())
        eventually(lambda: refused.count("Reserve") >= 2 or run.reply.done())
    assert run.work().finish(PAID).result().outcome == pb.OUTCOME_ACQUIRED


def test_a_dead_replica_is_passed_over(connect, ledger, reserve):
    urls = [f"http://{free_addresses(1)[0]}", ledger.url]
    for number in range(NEW_CLIENTS):
        answer = connect(urls, resend_for_ms=0).complete(reserve(str(number)), PAID)
        assert answer.outcome == pb.OUTCOME_ACQUIRED


def test_a_replica_that_accepts_and_says_nothing_is_passed_over(
    processes, etcd, connect, ledger, reserve
):
    silent = processes.replica(etcd)
    silent.process.send_signal(signal.SIGSTOP)
    alone = connect(silent.url, resend_for_ms=0).once(reserve())
    runs = [connect([silent.url, ledger.url]).once(reserve(str(n))) for n in range(NEW_CLIENTS)]
    for run in runs:
        assert run.work().finish(PAID).result().outcome == pb.OUTCOME_ACQUIRED
    alone.unworked().error("ledger")


@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_commit_moves_to_another_replica(processes, etcd, connect, link, witness, reserve, harm):
    doomed = processes.replica(etcd)
    link.cut()
    work = connect([doomed.url, link.url]).once(reserve()).work()
    doomed.process.send_signal(harm)
    link.mend()
    work.finish(PAID).result()
    assert witness.record(reserve()).response == PAID


def test_a_waiting_reserve_leaves_a_replica_that_freezes(processes, etcd, connect, link, reserve):
    doomed = processes.replica(etcd)
    link.cut()
    client = connect([doomed.url, link.url], resend_for_ms=PATIENCE * 1000)
    request = reserve(wait=60 * SECOND, hold=120 * SECOND)
    work = client.once(request).work()
    duplicate = client.once(request)
    assert duplicate.is_waiting_after(1)
    doomed.process.send_signal(signal.SIGSTOP)
    link.mend()
    work.finish(PAID).result()
    # The call's own deadline would come only after its wait.
    assert duplicate.result(40).outcome == pb.OUTCOME_REPLAYED


def test_a_commit_that_never_arrives_hands_back_the_response(connect, link, reserve):
    work = connect(link.url, commit_for_ms=100).once(reserve()).work()
    link.cut()
    assert work.finish(PAID).error("not_committed").response == PAID


def test_a_commit_is_resent_after_any_error_that_may_pass(connect, link, witness, reserve):
    work = connect(link.url).once(reserve()).work()
    with refusing(link, grpc.StatusCode.ABORTED) as refused:
        run = work.finish(PAID)
        eventually(lambda: refused.count("Commit") >= 3)
    run.result()
    assert witness.state(reserve()) == pb.STATE_COMMITTED


@pytest.mark.parametrize("name", ["INVALID_ARGUMENT", "OUT_OF_RANGE"])
def test_a_commit_that_can_never_succeed_is_sent_once(connect, link, reserve, name):
    work = connect(link.url).once(reserve()).work()
    with refusing(link, grpc.StatusCode[name]) as refused:
        assert work.finish(PAID).error("not_committed").code.name == name
        assert refused.count("Commit") == 1


def test_a_full_ledger_refuses_new_work_and_gets_the_commit_later(processes, connect, reserve):
    etcd = processes.etcd()
    replica = processes.replica(etcd)
    client = connect(replica.url)
    work = client.once(reserve()).work()

    set_no_space_alarm(etcd, "ACTIVATE")
    run = work.finish(PAID)
    eventually(lambda: count(replica, "semel_calls_total", outcome="LEDGER_FULL") >= 2)
    assert client.once(reserve("new")).unworked().error("ledger").reason == "LEDGER_FULL"
    set_no_space_alarm(etcd, "DEACTIVATE")

    assert run.result().outcome == pb.OUTCOME_ACQUIRED
    with closing(Witness(replica)) as witness:
        assert witness.state(reserve()) == pb.STATE_COMMITTED


def set_no_space_alarm(etcd, action):
    with httpx.Client(base_url=f"{etcd.url}/v3/maintenance", trust_env=False) as http:
        member = http.post("/status", json={}, timeout=PATIENCE).json()["header"]["member_id"]
        alarm = {"action": action, "memberID": member, "alarm": "NOSPACE"}
        http.post("/alarm", json=alarm, timeout=PATIENCE).raise_for_status()
