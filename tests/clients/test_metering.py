"""True costs, and places under a limit on concurrency."""

import pytest

from processes import eventually
from semel.v1 import ledger_pb2 as pb
from witness import PAID, SECOND, count

ESTIMATE = {"tokens": 100}


@pytest.fixture(params=["key", "exempt", "no key"])
def start(request, reserve, scope):
    """Starts work under a namespace's limits, in each of the three ways that there are."""

    def start(client, namespace, key="key", **fields):
        if request.param == "no key":
            return client.meter(pb.AdmitRequest(namespace=namespace, scope=scope, **fields))
        method = "GET" if request.param == "exempt" else "POST"
        return client.once(reserve(key, namespace=namespace, method=method, **fields))

    return start


@pytest.mark.parametrize("ending", ["return", "error", "no_effect"])
def test_the_true_cost_replaces_the_estimate(client, start, witness, scope, ending):
    work = start(client, "tokens", costs=ESTIMATE).work()
    assert witness.used("tokens", scope) == 100
    work.set_costs(tokens=7)
    work.set_costs(tokens=40, unknown=1)
    if ending == "return":
        work.finish(PAID).result()
    else:
        work.fail(ending).error("work")
    assert witness.used("tokens", scope) == 40


def test_without_a_true_cost_the_estimate_stands(client, start, witness, scope):
    start(client, "tokens", costs=ESTIMATE).work().finish(PAID).result()
    assert witness.used("tokens", scope) == 100


def test_a_cost_whose_reply_is_lost_is_resent_and_counts_once(
    connect, link, ledger, start, witness, scope
):
    def endings():
        methods = ("Commit", "Settle")
        return sum(count(ledger, "semel_calls_total", method=method) for method in methods)

    work, before = start(connect(link.url), "tokens", costs=ESTIMATE).work(), endings()
    work.set_costs(tokens=140)
    link.lose_replies()
    run = work.finish(PAID)
    eventually(lambda: witness.used("tokens", scope) == 140)
    link.mend()
    run.result()
    assert witness.used("tokens", scope) == 140
    assert endings() >= before + 2


def test_a_place_is_taken_until_its_work_ends(client, start, witness, scope):
    work = start(client, "jobs").work()
    start(client, "jobs", "second").unworked().result()
    work.fail("error").error("work")
    start(client, "jobs", "second").work().finish(PAID).result()
    assert witness.used("jobs", scope) == 0


def test_meter_says_whether_the_work_was_admitted(client, scope):
    request = pb.AdmitRequest(namespace="limited", scope=scope, cost=2)
    assert client.meter(request).work().finish(PAID).result().admitted
    assert not client.meter(request).unworked().result().admitted


def test_a_settle_that_never_arrives_does_not_fail_the_work(connect, link, witness, scope):
    request = pb.AdmitRequest(namespace="tokens", scope=scope, costs=ESTIMATE)
    work = connect(link.url, commit_for_ms=0).meter(request).work()
    work.set_costs(tokens=40)
    link.cut()
    assert work.finish(PAID).result().admitted
    assert witness.used("tokens", scope) == 100


def test_close_waits_for_a_settle_under_way(connect, link, witness, scope):
    client = connect(link.url)
    work = client.meter(pb.AdmitRequest(namespace="jobs", scope=scope)).work()
    link.cut()
    work.finish(PAID)
    closing = client.close()
    assert closing.is_waiting_after(0.2)
    link.mend()
    closing.result()
    assert witness.used("jobs", scope) == 0


@pytest.mark.cancels
def test_a_caller_that_gives_up_during_the_work_frees_its_place(client, witness, scope):
    request = pb.AdmitRequest(namespace="jobs", scope=scope, hold=120 * SECOND)
    client.meter(request).work().run.cancel()
    eventually(lambda: witness.used("jobs", scope) == 0)


def test_a_withdrawn_reserve_costs_nothing(deafened, link, witness, reserve, scope):
    request = reserve(namespace="tokens", costs=ESTIMATE)
    run = deafened(resend_for_ms=0).once(request)
    witness.wait_for(request, pb.STATE_IN_PROGRESS)
    link.cut()
    run.unworked().error("ledger")
    link.mend()
    witness.wait_for(request, None)
    assert witness.used("tokens", scope) == 0


def test_a_ticket_is_settled_by_hand(client, scope):
    admit = pb.AdmitRequest(namespace="tokens", scope=scope, costs=ESTIMATE)
    ticket = client.call(admit).result().ticket
    client.call(pb.SettleRequest(ticket=ticket, costs={"tokens": 1200})).result()
    [usage] = client.call(pb.GetUsageRequest(namespace="tokens", scope=scope)).result().usage
    assert (usage.rule, usage.used, usage.remaining) == ("tokens", 1200, 0)
    assert client.call(pb.SettleRequest(ticket="forged")).error("ledger").reason == "BAD_REQUEST"
