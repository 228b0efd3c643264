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


def test_a_payout_killed_after_each_step_takes_each_step_once(recipe, client, tmp_path):
    payout = ("payout.py", "rent-march", tmp_path / "books")

    def crash_after(step):
        return recipe(*payout, f"--crash-after={step}", status=-signal.SIGKILL)

    assert crash_after("debit") == ["debit: done"]
    assert crash_after("transfer") == ["debit: already done", "transfer: done"]
    assert crash_after("notify") == ["transfer: already done", "notify: done"]
    resumed, replayed = recipe(*payout), recipe(*payout)

    record = client.get(pb.GetRequest(key=pb.Key(scope="merchant-7", value="rent-march"))).record
    body = record.response.body.decode()
    assert resumed == ["notify: already done", f"OUTCOME_ACQUIRED {body}"]
    assert replayed == [f"OUTCOME_REPLAYED {body}"]
    with closing(sqlite3.connect(tmp_path / "books")) as books:
        effects = books.execute("SELECT * FROM effects").fetchall()
    assert effects == [(step, record.id, reference) for step, reference in json.loads(body).items()]
    assert (len(effects), record.attempt) == (3, 4)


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
