"""The `semel-receipts` command."""

import argparse
import os
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import grpc

from .._client import Client
from .._errors import LedgerError
from ._receipts import BlockingReceipts
from ._reconcile import GRACE
from ._sql import MIGRATION


def main() -> None:
    arguments = _parser().parse_args()
    if arguments.command == "migration":
        return print(MIGRATION, end="")
    try:
        import psycopg
        from psycopg_pool import NullConnectionPool

        from .psycopg import Receipts
    except ImportError as error:
        sys.exit(f"semel-receipts: {error}. Install semel-client with its extra `psycopg`.")

    try:
        # A pool would hide why it cannot connect.
        psycopg.connect(arguments.database).close()
        with NullConnectionPool(arguments.database, open=False) as pool:
            arguments.run(Receipts(pool, name=arguments.name), arguments)
    except (LedgerError, OSError, OverflowError, RuntimeError, ValueError, psycopg.Error) as error:
        sys.exit(f"semel-receipts: {error}")


def _reconcile(receipts: BlockingReceipts[Any], arguments: argparse.Namespace) -> None:
    files = [arguments.ledger_ca, arguments.ledger_key, arguments.ledger_cert]
    pems = [path and Path(path).read_bytes() for path in files]
    tls = grpc.ssl_channel_credentials(*pems) if any(pems) else None
    with Client(arguments.ledger, token=os.environ.get("SEMEL_TOKEN"), tls=tls) as ledger:
        done = receipts.reconcile(
            ledger, namespace=arguments.namespace, endpoint=arguments.endpoint
        )
    for record_id in done.committed:
        print(record_id, "committed")
    for record_id in done.freed:
        print(record_id, "freed")
    for record_id, reason in done.left.items():
        print(record_id, "left:", reason)
    print(f"{len(done.committed)} committed, {len(done.freed)} freed, {len(done.left)} left")


def _prune(receipts: BlockingReceipts[Any], arguments: argparse.Namespace) -> None:
    print(receipts.prune(grace=timedelta(days=arguments.grace_days)), "pruned")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("semel-receipts", description="Looks after Semel's receipts.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("migration", help="print the SQL that creates the table")
    reconcile = commands.add_parser("reconcile", help="resolve abandoned records")
    prune = commands.add_parser("prune", help="delete old receipts")
    for command, run in (reconcile, _reconcile), (prune, _prune):
        command.set_defaults(run=run, name="default")
        command.add_argument(
            "--database", default="", help="a PostgreSQL URL (default: the PG* variables)"
        )

    for flag, default, meaning in [
        ("ledger", "http://127.0.0.1:50051", "the replicas' URLs; a token comes from SEMEL_TOKEN"),
        ("ledger-ca", None, "the PEM file of a private authority"),
        ("ledger-cert", None, "the PEM file of a client certificate"),
        ("ledger-key", None, "the PEM file of that certificate's key"),
        ("namespace", "default", "the policy's namespace"),
    ]:
        variable = "SEMEL_" + flag.upper().replace("-", "_")
        default = os.environ.get(variable, default)
        reconcile.add_argument(f"--{flag}", default=default, help=f"{meaning} (or {variable})")
    reconcile.add_argument("--name", default="default", help="the name given to Receipts")
    reconcile.add_argument(
        "--endpoint", help='a route whose every request writes a receipt, such as "POST /payouts"'
    )
    prune.add_argument(
        "--grace-days",
        type=float,
        default=GRACE.days,
        help="how long to keep a receipt after it has expired (default: %(default)s)",
    )
    return parser
