"""A payout that is made once. A receipt covers our books, and the key's id covers the bank."""

import argparse
import json
import os
import signal
import sqlite3
import uuid
from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import Any

from psycopg import Connection
from psycopg_pool import ConnectionPool

import semel
from semel.receipts.psycopg import Receipts
from semel.v1 import ledger_pb2 as pb

PAYOUT = {"cents": 95000, "to": "Ada"}
TABLE = "CREATE TABLE IF NOT EXISTS payouts (id serial, payee text, cents bigint, transfer text)"


def pay(
    attempt: semel.Attempt, books: Connection[Any], bank: str, crash_after: str | None
) -> pb.Response:
    def finished(step: str, news: str) -> None:
        print(f"{step}: {news}", flush=True)
        if step == crash_after:
            os.kill(os.getpid(), signal.SIGKILL)

    # A rollback cannot undo the transfer. The checkpoint keeps the reconciler from freeing the key
    # as if nothing had happened.
    attempt.checkpoint(1)
    # After a crash the bank is called again. The key's id is the same for every attempt, even on a
    # new ledger, so the bank can tell.
    transfer, is_new = call_bank(bank, idempotency_key=attempt.key_id)
    finished("transfer", "sent" if is_new else "already sent")

    # This row and the receipt are committed together, or not at all.
    insert = "INSERT INTO payouts (payee, cents, transfer) VALUES (%s, %s, %s)"
    books.execute(insert, (PAYOUT["to"], PAYOUT["cents"], transfer))
    finished("books", "written")
    return pb.Response(status=201, body=json.dumps({"transfer": transfer}).encode())


def call_bank(bank: str, idempotency_key: str) -> tuple[str, bool]:
    """Stands for a bank, which sends one transfer for each key. Also says if it sent one now."""
    with closing(sqlite3.connect(bank)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS transfers (key PRIMARY KEY, reference)")
        new = uuid.uuid4().hex[:8]
        database.execute("INSERT OR IGNORE INTO transfers VALUES (?, ?)", (idempotency_key, new))
        found = database.execute("SELECT reference FROM transfers WHERE key = ?", [idempotency_key])
        reference: str = found.fetchone()[0]
    return reference, reference == new


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("key", help="the payout's idempotency key")
    parser.add_argument("books", help="the URL of our PostgreSQL database")
    parser.add_argument("bank", help="the SQLite file that stands for the bank")
    parser.add_argument("--crash-after", choices=["transfer", "books"], help="die after this step")
    parser.add_argument("--ledger", default="http://127.0.0.1:50051")
    arguments = parser.parse_args()

    request = pb.ReserveRequest(
        key=pb.Key(scope="merchant-7", value=arguments.key, method="POST", path="/payouts"),
        payload=pb.Payload(content_type="application/json", body=json.dumps(PAYOUT).encode()),
        # The next attempt waits for a dead one's hold to lapse.
        hold=timedelta(seconds=2),
        wait=timedelta(seconds=30),
    )
    work = partial(pay, bank=arguments.bank, crash_after=arguments.crash_after)
    with (
        ConnectionPool(arguments.books, min_size=1, open=False) as pool,
        semel.Client(arguments.ledger) as ledger,
    ):
        receipts = Receipts(pool)
        receipts.migrate()
        with pool.connection() as books:
            books.execute(TABLE)
        answer = receipts.once(ledger, request, work)
    print(pb.Outcome.Name(answer.outcome), answer.response.body.decode())


if __name__ == "__main__":
    main()
