"""The protocol's rules, which every library follows alike."""

import pytest

import semel
from processes import eventually
from rig import ADAPTERS, BEFORE_COMMIT, LIBRARIES, MIDDLEWARES, ROLES, start_replica
from semel.v1 import ledger_pb2 as pb


def code(answer):
    return answer.status_code, answer.json()["error"]["code"]


def test_every_library_replays_a_receipt_that_the_ledger_has_forgotten(
    send, adapter, ledgers, database, key, record
):
    first = send()
    reader = [*ADAPTERS][[*ADAPTERS].index(adapter) - 4]
    found = send(ledgers.empty, adapter=reader, body='{"b": 2, "a": 1}')
    replayed = send(ledgers.empty)

    assert database.payouts(key) == [first.text]
    for answer in first, found, replayed:
        assert (answer.status_code, answer.headers["x-payout"]) == (201, first.text)
        assert answer.content == first.content
    assert record(ledgers.empty).response == record().response
    assert reader not in LIBRARIES or int(found.headers["x-outcome"]) == pb.OUTCOME_REPLAYED


def test_a_commit_whose_reply_was_lost_is_found_by_the_retry(
    send, lose_commit, database, key, record
):
    payout = lose_commit()
    assert record().state == pb.STATE_ABANDONED
    assert [send().text] == [payout] == database.payouts(key)
    assert record().state == pb.STATE_COMMITTED


@pytest.mark.parametrize("then", ["fail", "repeat"])
def test_work_that_fails_is_rolled_back_and_runs_again(send, then, database, key):
    failed = send(then=then)
    assert failed.status_code == 500
    assert ("the test says" if then == "fail" else "payouts_pkey") in failed.text
    assert database.payouts(key) == []
    assert [send().text] == database.payouts(key)


@pytest.mark.parametrize("adapter", MIDDLEWARES)
def test_a_status_that_frees_the_key_rolls_the_work_back(send, database, key, record):
    assert send(then="refuse").status_code == 429
    assert (database.payouts(key), record()) == ([], None)


# Express never tells a middleware that a handler has failed after ending its response.
@pytest.mark.parametrize("adapter", [name for name in MIDDLEWARES if name != "express"])
def test_a_handler_that_fails_after_its_whole_response_is_rolled_back(send, database, key):
    failed = send(then="fail-late")
    assert failed is None or failed.status_code == 500
    assert database.payouts(key) == []
    assert [send().text] == database.payouts(key)


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("commits", [True, False])
def test_a_new_holder_waits_for_the_old_holders_transaction(
    send, start, role, commits, ledgers, database, key
):
    with database.holding(key, BEFORE_COMMIT) as held:
        old = start(send, role=role, then="" if commits else "fail")
        eventually(held)
        new = start(send, ledgers.empty, role=role)
        database.await_contention()
    old, new = old.result(), new.result()
    assert [new.text] == database.payouts(key)
    assert (old.text == new.text) == commits


@pytest.mark.parametrize("adapter", MIDDLEWARES)
def test_a_receipt_is_sent_even_if_the_ledger_cannot_be_told(
    send, start, processes, etcd, database, key
):
    replica = start_replica(processes, etcd, key, "")
    with database.holding(key, BEFORE_COMMIT) as held:
        start(send)
        eventually(held)
        retry = start(send, replica.url)
        database.await_contention()
        replica.kill()
    assert [retry.result().text] == database.payouts(key)


def test_serializable_work_on_other_keys_does_not_fail(send, start, key):
    sent = [start(send, key=f"{key}-{number}", role="serializable") for number in range(16)]
    assert [answer.result().status_code for answer in sent] == [201] * 16


def test_a_receipt_for_another_request_is_a_conflict(send, ledgers, database, key, record):
    first = send()
    assert code(send(ledgers.empty, body='{"a":9}')) == (409, "idempotency_conflict")
    assert record(ledgers.empty) is None
    assert [send(ledgers.empty).text] == [first.text] == database.payouts(key)


def test_a_receipt_outlasts_a_change_of_policy(send, ledgers, database, key):
    first = send()
    assert code(send(ledgers.per_scope, path="/refunds")) == (409, "idempotency_conflict")
    assert [send(ledgers.per_scope).text] == [first.text] == database.payouts(key)


def test_each_endpoint_has_its_own_receipt(send, database, key):
    assert {send().text, send(path="/refunds").text} == set(database.payouts(key))
    assert len(database.payouts(key)) == 2


def test_a_key_runs_again_after_its_retention(send, ledgers, database, key):
    first = send(ledgers.brief)
    expired = "SELECT 1 FROM semel_receipts WHERE body = %s AND expire_time < now()"
    eventually(lambda: database.sql(expired, first.content))
    again = send(ledgers.empty)
    assert sorted([first.text, again.text]) == sorted(database.payouts(key))
    assert send().text == again.text


def test_an_abandoned_record_keeps_its_receipt_past_retention(send, lose_commit, database, key):
    payout = lose_commit()
    database.sql("UPDATE semel_receipts SET expire_time = now() WHERE body = %s", payout.encode())
    assert [send().text] == [payout] == database.payouts(key)


def test_a_response_too_large_to_keep_is_not_made_twice(send, ledgers, database, key):
    assert len(send(then="large").content) == 2 << 20
    for _ in range(2):
        assert code(send(ledgers.empty)) == (410, "idempotency_response_not_kept")
    assert len(database.payouts(key)) == 1


def test_work_that_began_without_receipts_is_not_resumed(send, lose_commit, database, key):
    payout = lose_commit(adapter="python-bare")
    assert code(send()) == (409, "idempotency_unresolved")
    assert database.payouts(key) == [payout]


def test_such_a_record_keeps_its_reason_through_retries(send, ledgers, key, record):
    def time_out(_attempt):
        raise TimeoutError

    request = pb.ReserveRequest(
        key=pb.Key(scope="acme", value=key, method="POST", path="/payouts"),
        payload=pb.Payload(content_type="application/json", body=b'{"a":1,"b":2}'),
    )
    with semel.Client(ledgers.first) as client, pytest.raises(TimeoutError):
        client.once(request, time_out)
    for attempt in 2, 3:
        assert code(send()) == (409, "idempotency_unresolved")
        assert (record().attempt, record().release_reason) == (attempt, "timeout")


def test_a_key_is_freed_when_the_database_refuses(send, database, record):
    database.sql("REVOKE SELECT ON semel_receipts FROM PUBLIC")
    try:
        assert "permission denied" in send().text
    finally:
        database.sql("GRANT SELECT ON semel_receipts TO PUBLIC")
    assert record() is None


@pytest.mark.parametrize("adapter", LIBRARIES)
@pytest.mark.parametrize("path", ["/payouts", "/reconcile"])
def test_claims_are_given_back_as_the_work_asked(send, lose_commit, path, key, record):
    lose_commit(claim=key, then="decline")
    assert [claim.resource for claim in record().claims] == [key]
    send(path=path, claim=key)
    assert (record().state, list(record().claims)) == (pb.STATE_COMMITTED, [])
