"""The reconciler, pruning and migrating, in every library and as a command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import semel
from processes import PATIENCE, eventually
from rig import BEFORE_COMMIT, FOLDER, LIBRARIES
from semel.receipts import _sql
from semel.v1 import ledger_pb2 as pb

ONE_FOR_EACH_LANGUAGE = ["psycopg", "pg", "database-sql", "jdbc"]


@pytest.fixture(params=LIBRARIES)
def adapter(request):
    return request.param


def other_language(adapter):
    return "psycopg" if LIBRARIES[adapter] == "node" else "pg"


def test_a_record_with_a_receipt_is_committed(send, lose_commit, record):
    payout = lose_commit()
    assert record().id in send(path="/reconcile").json()["committed"]
    assert (record().state, record().response.body) == (pb.STATE_COMMITTED, payout.encode())


def test_a_record_without_one_is_freed_for_any_request(send, database, key, record):
    send(then="fail")
    assert record().id in send(path="/reconcile").json()["freed"]
    assert record() is None
    assert [send(body='{"a":9}').text] == database.payouts(key)


def test_a_record_of_other_work_is_left_alone(send, record):
    send(adapter="python-bare", then="fail")
    assert record().id not in send(path="/reconcile").text
    assert record().state == pb.STATE_ABANDONED


def test_a_record_with_a_checkpoint_is_not_freed(send, ledgers, key, record):
    def call_a_bank(attempt):
        attempt.checkpoint(1)
        raise TimeoutError

    request = pb.ReserveRequest(key=pb.Key(scope="acme", value=key), labels={"receipts": "default"})
    with semel.Client(ledgers.first) as client, pytest.raises(TimeoutError):
        client.once(request, call_a_bank)
    assert "checkpoint" in send(path="/reconcile").json()["left"][record().id]


def test_a_bar_does_not_stop_a_later_attempt(send, database, key, record):
    send(then="fail")
    # A reconciler did this much, and died before it freed the key.
    bar = "INSERT INTO semel_receipts (record_id, attempt, expire_time) VALUES (%s, 1, now())"
    database.sql(bar, record().id)
    assert [send().text] == database.payouts(key)


@pytest.mark.parametrize("adapter", ONE_FOR_EACH_LANGUAGE)
def test_an_open_transaction_is_left_to_end(
    send, start, adapter, workers, ledgers, database, key, record
):
    with database.holding(key, BEFORE_COMMIT) as held:
        frozen = start(send, ledgers.brief)
        eventually(held)
        with workers[LIBRARIES[adapter]].frozen():
            eventually(lambda: record(ledgers.brief).state == pb.STATE_ABANDONED)
            done = send(ledgers.brief, adapter=other_language(adapter), path="/reconcile").json()
            assert done["left"][record(ledgers.brief).id] == "its transaction is still open"
    assert [frozen.result().text] == database.payouts(key)


@pytest.mark.parametrize("adapter", ONE_FOR_EACH_LANGUAGE)
def test_a_frozen_attempt_does_nothing_once_its_key_is_freed(
    send, start, adapter, workers, ledgers, database, key, record
):
    # The lock stops the attempt as it looks for a receipt, before it has begun to write one.
    database.sql("BEGIN; LOCK semel_receipts")
    frozen = start(send, ledgers.brief)
    eventually(lambda: database.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    with workers[LIBRARIES[adapter]].frozen():
        database.sql("COMMIT")
        eventually(lambda: record(ledgers.brief).state == pb.STATE_ABANDONED)
        send(ledgers.brief, adapter=other_language(adapter), path="/reconcile")
        assert record(ledgers.brief) is None
    assert "barred by the reconciler" in frozen.result().text
    assert database.payouts(key) == []
    assert [send(ledgers.brief).text] == database.payouts(key)


def add_rows(database, key, days_expired):
    for number, days in enumerate(days_expired):
        row = "(record_id, attempt, expire_time) VALUES (%s, 1, now() - %s * interval '1 day')"
        database.sql(f"INSERT INTO semel_receipts {row}", f"{key}-{number}", days)


def test_pruning_deletes_only_what_is_past_its_grace(send, database, key):
    add_rows(database, key, [-1, 0.9, *[1.1] * 5])
    assert send(path="/prune").json() == 5
    left = database.sql("SELECT record_id FROM semel_receipts WHERE record_id LIKE %s", f"{key}%")
    assert sorted(left) == [(f"{key}-0",), (f"{key}-1",)]


@pytest.mark.parametrize("adapter", ["jdbc"])
def test_reconciling_an_endpoint_frees_its_records_without_a_label(send, key, record):
    send(adapter="python-bare", path=f"/{key}", then="fail")
    abandoned = record().id
    assert abandoned not in send(path="/reconcile").json()["freed"]
    assert send(path="/reconcile", endpoint=f"POST /{key}-other").json()["freed"] == []
    assert send(path="/reconcile", endpoint=f"POST /{key}").json()["freed"] == [abandoned]
    assert record() is None


def test_migrating_again_does_not_wait_for_work(send, start, database, key):
    with database.holding(key, BEFORE_COMMIT) as held:
        paying = start(send)
        eventually(held)
        # The test's own role owns the table, so nothing but a lock could stop the migration.
        assert send(path="/migrate", role="postgres").status_code == 200
    assert [paying.result().text] == database.payouts(key)


def test_migrating_creates_what_is_missing(send, database):
    database.sql("DROP INDEX semel_receipts_expire_time")
    assert send(path="/migrate", role="postgres").status_code == 200
    assert database.sql("SELECT 1 FROM pg_indexes WHERE indexname = 'semel_receipts_expire_time'")


def test_workers_that_start_together_can_all_migrate(send, start, database):
    database.sql("DROP INDEX semel_receipts_expire_time")
    database.sql(f"BEGIN; {_sql.MIGRATION}")
    try:
        second = start(send, path="/migrate", role="postgres")
        eventually(lambda: database.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
    finally:
        database.sql("COMMIT")
    assert second.result().status_code == 200


def command(*arguments, status=0):
    script = Path(semel.__file__).parents[1] / "bin/semel-receipts"
    ended = subprocess.run(
        [sys.executable, script, *arguments],
        env={"PYTHONPATH": os.environ["PYTHONPATH"]},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert ended.returncode == status, ended.stderr
    return ended.stdout + ended.stderr


@pytest.mark.parametrize("adapter", ["pg"])
def test_the_command_reconciles_and_prunes(send, lose_commit, ledgers, database, key, record):
    on_database = f"--database={database.url}"
    reconcile = ["reconcile", on_database, f"--ledger={ledgers.first}"]
    lose_commit()
    assert command(*reconcile, "--name=another") == "0 committed, 0 freed, 0 left\n"
    assert f"{record().id} committed\n" in command(*reconcile)

    send(adapter="python-bare", key=f"{key}-2", path="/vouched", then="fail")
    assert "0 committed, 1 freed, 0 left" in command(*reconcile, "--endpoint=POST /vouched")
    assert "UNKNOWN_NAMESPACE" in command(*reconcile, "--namespace=typo", status=1)

    add_rows(database, key, [30, 32])
    assert [command("prune", on_database, *more) for more in ([], ["--grace-days=2"])] == [
        "1 pruned\n"
    ] * 2


def test_the_manual_and_every_language_have_the_same_sql():
    manual = (FOLDER / "../../docs/reference/receipts.md").read_text()
    node = (FOLDER / "../../clients/node/src/receipts/sql.ts").read_text()
    go = (FOLDER / "../../clients/go/internal/receipt/sql.go").read_text()
    java = (FOLDER / "../../clients/java/src/main/java/semel/jdbc/Sql.java").read_text()
    python = {name: sql for name, sql in vars(_sql).items() if name.isupper()}

    def words(statements):
        return {name: sql.split() for name, sql in dict(statements).items()}

    assert words(re.findall(r"```sql\n-- (\w+)\n(.*?)```", manual, re.DOTALL)) == words(python)
    assert words(re.findall(r'const (\w+) = [`"]\\?(.*?)[`"];', node, re.DOTALL)) == words(python)
    assert [*map(str.split, re.findall("`(.*?)`", go, re.DOTALL))] == [*words(python).values()]
    assert words(re.findall(r'String (\w+) =\s+"""(.*?)"""', java, re.DOTALL)) == words(python)
    assert command("migration") == _sql.MIGRATION
