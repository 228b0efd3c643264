"""Whatever the work does to its transaction, a success is never answered without its writes."""

import pytest

from rig import HTTP, LIBRARIES, ROLES
from semel.v1 import ledger_pb2 as pb

SESSIONS = ["sqlalchemy", "sqlalchemy-async"]
WITH_AND_WITHOUT_A_KEY = ["", "exempt"]


@pytest.mark.parametrize("adapter", LIBRARIES)
def test_exempt_work_is_committed_without_a_receipt(send, ledgers, database, key):
    answer = send(ledgers.optional, then="exempt", session="flush")
    assert int(answer.headers["x-outcome"]) == pb.OUTCOME_EXEMPT
    assert [answer.text] == database.payouts(key)
    assert database.sql("SELECT 1 FROM semel_receipts WHERE body = %s", answer.content) == []


@pytest.mark.parametrize("adapter", SESSIONS)
@pytest.mark.parametrize("then", WITH_AND_WITHOUT_A_KEY)
@pytest.mark.parametrize("call", ["close", "reset"])
def test_closing_a_session_keeps_its_writes(send, call, then, ledgers, database, key):
    assert [send(ledgers.optional, then=then, session=call).text] == database.payouts(key)


@pytest.mark.parametrize("adapter", SESSIONS)
@pytest.mark.parametrize("then", WITH_AND_WITHOUT_A_KEY)
def test_invalidating_a_session_fails_the_work(send, then, ledgers, database, key):
    assert send(ledgers.optional, then=then, session="invalidate").status_code == 500
    assert [send(ledgers.optional).text] == database.payouts(key)


@pytest.mark.parametrize("adapter", SESSIONS)
def test_rolling_a_session_back_undoes_its_writes_and_keeps_the_answer(
    send, ledgers, database, key
):
    first = send(session="rollback")
    assert (first.status_code, send(ledgers.empty).text) == (201, first.text)
    assert database.payouts(key) == []


@pytest.mark.parametrize("sql", ["ROLLBACK", "ROLLBACK AND CHAIN"])
def test_work_that_sends_rollback_fails_and_runs_again(send, sql, database, key):
    assert send(sql=sql).status_code == 500
    assert [send().text] == database.payouts(key)


def test_work_that_sends_commit_fails_and_pays_once(send, database, key):
    assert send(sql="COMMIT").status_code == 500
    send()
    assert len(database.payouts(key)) == 1


@pytest.mark.parametrize("adapter", ["psycopg", "pg", "database-sql", "jdbc"])
def test_a_receipt_is_filled_only_by_the_transaction_that_opened_it(send, database, key):
    # The nested comment hides the command from Node's check of each query.
    assert "the work ended the transaction" in send(sql="/* /* */ */ ROLLBACK").text
    assert [send().text] == database.payouts(key)


@pytest.mark.parametrize("adapter", ["pg"])
def test_node_refuses_to_begin_or_end_a_transaction(send, database, key):
    commands = ["BEGIN", "start transaction", "COMMIT;", "END", "ABORT", "ROLLBACK WORK"]
    for sql in *commands, "/* tag */ COMMIT", "SELECT ';'; COMMIT":
        assert "the work must not send" in send(sql=sql).text, sql
    assert "the work must not send ROLLBACK" in send(then="swallow").text
    assert database.payouts(key) == []


@pytest.mark.parametrize("adapter", ["pg"])
@pytest.mark.parametrize(
    "sql",
    [
        "SAVEPOINT a; ROLLBACK TO a; ROLLBACK WORK TO SAVEPOINT a; RELEASE a",
        "SELECT '; COMMIT', E'\\'; END', CASE WHEN true THEN 1 END AS \"; END\" -- ; COMMIT",
        "DO $body$ BEGIN PERFORM 1; END $body$",
    ],
)
def test_node_allows_savepoints_and_quoted_commands(send, sql, database, key):
    assert [send(sql=sql).text] == database.payouts(key)


@pytest.mark.parametrize("adapter", ["jdbc", "servlet"])
@pytest.mark.parametrize(("then", "call"), [("commit", "commit"), ("swallow", "rollback")])
def test_java_refuses_to_end_the_transaction(send, then, call, database, key):
    assert f"the work must not call {call}" in send(then=then).text
    assert database.payouts(key) == []


@pytest.mark.parametrize("adapter", ["jdbc"])
def test_closing_the_connection_in_java_keeps_its_writes(send, database, key):
    assert [send(then="close").text] == database.payouts(key)


@pytest.mark.parametrize("adapter", ["jdbc"])
@pytest.mark.parametrize("has_key", [True, False])
def test_java_work_that_ignores_a_failed_statement_fails(send, has_key, ledgers, database, key):
    assert send(ledgers.optional, key=key if has_key else "", then="ignore").status_code == 500
    assert database.payouts(key if has_key else "") == []


def test_the_manuals_own_statements_notice_a_rollback(workers, database, key):
    headers = {"X-Adapter": "gateway", "X-Role": ROLES[0], "X-Ledger": "", "Idempotency-Key": key}
    headers |= {"Semel-Record-Id": key, "Semel-Key-Id": key + "1" * 16, "Semel-Fingerprint": key}
    headers |= {"Semel-Attempt": "1", "Semel-Fence": "1", "Semel-Retention": "60"}
    url = f"{workers['python'].url}/payouts"
    assert HTTP.post(url, headers=headers | {"X-Sql": "ROLLBACK"}).status_code == 500
    assert [HTTP.post(url, headers=headers).text for _ in range(2)] == database.payouts(key) * 2
