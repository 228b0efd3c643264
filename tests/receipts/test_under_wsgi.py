"""Receipts under the WSGI middleware, in a forked worker of gunicorn."""

import os
import sys

import pytest

from processes import Server, free_addresses
from rig import FOLDER, post
from semel.v1 import ledger_pb2 as pb

pytestmark = pytest.mark.parametrize("adapter", ["django", "psycopg", "sqlalchemy"])


@pytest.fixture(scope="module")
def gunicorn(shared, database):
    """It has one worker, so that each request meets the connections that the last one left."""
    [address] = free_addresses(1)
    flags = [f"--bind={address}", f"--chdir={FOLDER / 'workers'}", "--no-control-socket"]
    command = [sys.executable, "-m", "gunicorn", *flags, "--preload", "under_wsgi:app"]
    server = Server(command, f"http://{address}", f"http://{address}/ready")
    server.environment = {"PYTHONPATH": os.environ["PYTHONPATH"], "POSTGRES": database.address}
    shared.start(server)
    yield server
    server.process.terminate()
    server.process.wait()


@pytest.fixture
def send(gunicorn, ledgers, adapter, key):
    return lambda ledger=ledgers.first, **options: post(
        gunicorn.url, adapter, ledger, key, **options
    )


def test_a_receipt_is_replayed_after_the_ledger_has_forgotten_it(send, ledgers, database, key):
    first, found = send(), send(ledgers.empty)
    assert (first.status_code, found.status_code) == (201, 201)
    assert [first.text] == [found.text] == database.payouts(key)


def test_another_request_with_a_receipts_key_is_a_conflict(send, ledgers):
    send()
    assert send(ledgers.empty, body="[]").json()["error"]["code"] == "idempotency_conflict"


@pytest.mark.parametrize(("then", "status"), [("fail", 500), ("refuse", 429)])
def test_a_response_that_is_not_committed_rolls_the_work_back(send, then, status, database, key):
    assert send(then=then).status_code == status
    assert database.payouts(key) == []
    assert [send().text] == database.payouts(key)


def test_a_commit_whose_reply_was_lost_is_found_by_the_retry(send, lose_commit, record):
    payout = lose_commit()
    assert record().state == pb.STATE_ABANDONED
    assert send().text == payout
    assert record().state == pb.STATE_COMMITTED
