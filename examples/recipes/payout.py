"""A payout in three steps, which resumes from its checkpoint after a crash."""

import argparse
import json
import os
import signal
import sqlite3
import uuid
from contextlib import closing
from datetime import timedelta
from functools import partial

import semel
from semel.v1 import ledger_pb2 as pb

STEPS = ("debit", "transfer", "notify")


def pay(attempt: semel.Attempt, books: str, crash_after: str | None) -> pb.Response:
    reservation = attempt.reservation
    done = reservation.checkpoint.step
    references = json.loads(reservation.checkpoint.data) if done else {}

    for number, step in enumerate(STEPS[done:], done + 1):
        # A crash between a step and its checkpoint repeats the step. The record's id is the same
        # for every attempt, so the service can tell.
        references[step] = call_service(books, step, idempotency_key=reservation.record_id)
        if step == crash_after:
            os.kill(os.getpid(), signal.SIGKILL)
        attempt.checkpoint(number, json.dumps(references).encode())

    return pb.Response(status=201, body=json.dumps(references).encode())


def call_service(books: str, service: str, idempotency_key: str) -> str:
    """Stands for a downstream service, which acts once for each key and returns a reference."""
    with closing(sqlite3.connect(books)) as database, database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS effects (service, key, reference, UNIQUE (service, key))"
        )
        call, new_reference = (service, idempotency_key), uuid.uuid4().hex[:8]
        database.execute("INSERT OR IGNORE INTO effects VALUES (?, ?, ?)", (*call, new_reference))
        found = database.execute(
            "SELECT reference FROM effects WHERE (service, key) = (?, ?)", call
        )
        reference: str = found.fetchone()[0]
    print(f"{service}: {'done' if reference == new_reference else 'already done'}", flush=True)
    return reference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("key", help="the payout's idempotency key")
    parser.add_argument("books", help="the SQLite file of the downstream services")
    parser.add_argument("--crash-after", choices=STEPS, help="die before this step's checkpoint")
    parser.add_argument("--ledger", default="http://127.0.0.1:50051")
    arguments = parser.parse_args()

    request = pb.ReserveRequest(
        key=pb.Key(scope="merchant-7", value=arguments.key, method="POST", path="/payouts"),
        payload=pb.Payload(content_type="application/json", body=b'{"amount":"950.00","to":"Ada"}'),
        # Safe only because every step is safe to repeat.
        resume=True,
        # The next attempt waits for a dead one's hold to lapse.
        hold=timedelta(seconds=2),
        wait=timedelta(seconds=30),
    )
    work = partial(pay, books=arguments.books, crash_after=arguments.crash_after)
    with semel.Client(arguments.ledger) as ledger:
        answer = ledger.once(request, work)
    print(pb.Outcome.Name(answer.outcome), answer.response.body.decode())


if __name__ == "__main__":
    main()
