import json
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from events import consume, reserve_request

import semel
from postgres import Postgres
from processes import PATIENCE
from semel.v1 import ledger_pb2 as pb

FOLDER = Path(__file__).parent


@pytest.fixture(scope="module")
def url(shared, etcd):
    return shared.replica(etcd, policy=FOLDER.parent / "policies/quickstart.toml").url


@pytest.fixture
def client(url):
    with semel.Client(url) as client:
        yield client


@pytest.fixture
def recipe(url):
    """Runs a recipe, and returns the lines that it printed."""

    def run(name, *arguments, status=0):
        command = [sys.executable, FOLDER / name, f"--ledger={url}", *arguments]
        ended = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=PATIENCE)
        assert ended.returncode == status
        return ended.stdout.splitlines()

    return run


def test_a_payout_is_made_once_through_crashes_and_a_lost_ledger(recipe, processes, etcd, tmp_path):
    books = processes.enter_context(Postgres("fsync=off"))
    payout = ("payout.py", "rent-march", books.url, tmp_path / "bank")

    def crash_after(step, *flags):
        return recipe(*payout, f"--crash-after={step}", *flags, status=-signal.SIGKILL)

    def empty_ledger(name):
        return f"--ledger={processes.replica(etcd, f'--etcd-prefix=/{name}').url}"

    both_steps = ["transfer: already sent", "books: written"]
    assert crash_after("transfer") == ["transfer: sent"]
    assert crash_after("books", empty_ledger("second")) == both_steps
    assert books.sql("SELECT * FROM payouts") == []
    resumed, found = recipe(*payout), recipe(*payout, empty_ledger("third"))

    with closing(sqlite3.connect(tmp_path / "bank")) as bank:
        [(transfer,)] = bank.execute("SELECT reference FROM transfers").fetchall()
    assert books.sql("SELECT payee, transfer FROM payouts") == [("Ada", transfer)]
    body = json.dumps({"transfer": transfer})
    assert resumed == [*both_steps, f"OUTCOME_ACQUIRED {body}"]
    assert found == [f"OUTCOME_REPLAYED {body}"]


def test_consumers_that_get_the_same_events_ship_each_once(recipe, tmp_path):
    events = [f"order-{number}" for number in range(70)]
    inboxes = [tmp_path / name for name in "abc"]
    for inbox in inboxes:
        inbox.mkdir()
        for event in events:
            (inbox / f"{event}.event").touch()

    def drain(inbox):
        return recipe("events.py", inbox)

    with ThreadPoolExecutor() as pool:
        shipped = [line for lines in pool.map(drain, inboxes) for line in lines]
    assert sorted(shipped) == sorted(f"shipped {event!r}" for event in events)
    # What another consumer held is still there, and is now known to be done.
    assert [(drain(inbox), list(inbox.iterdir())) for inbox in inboxes] == [([], [])] * 3


def test_only_handled_events_are_acknowledged(client):
    client.once(reserve_request("not-kept"), lambda _: pb.Response(body_omitted=True))
    client.batch(pb.BatchRequest(items=[{"reserve": reserve_request("held")}]))
    events = ["new", "new", "not-kept", "held", "broke", "put-off", "in\nvalid"]
    failures, handled = {"broke": TimeoutError, "put-off": semel.NoEffect}, []

    def handle(event):
        handled.append(event)
        if event in failures:
            raise failures.pop(event)

    assert consume(client, events, handle) == {"new", "not-kept"}
    assert consume(client, events, handle) == {"new", "not-kept", "put-off"}
    assert handled == ["new", "broke", "put-off", "put-off"]
