import json
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from postgres import Postgres
from processes import PATIENCE

FOLDER = Path(__file__).parent


@pytest.fixture(scope="module")
def url(shared, etcd):
    return shared.replica(etcd, policy=FOLDER.parent / "policies/quickstart.toml").url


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
        printed = [line for lines in pool.map(drain, inboxes) for line in lines]
    shipped = [line for line in printed if not line.startswith("left")]
    assert sorted(shipped) == sorted(f"shipped {event!r}" for event in events)
    # What another consumer held is still there, and is now known to be done.
    assert [(drain(inbox), list(inbox.iterdir())) for inbox in inboxes] == [([], [])] * 3


def test_an_event_that_differs_from_its_first_delivery_is_set_aside(recipe, tmp_path):
    for body, printed in ("1", "shipped 'a'"), ("2", "set 'a' aside: idempotency_conflict"):
        (tmp_path / "a.event").write_text(body)
        assert recipe("events.py", tmp_path) == [printed]
    assert [file.name for file in tmp_path.iterdir()] == ["a.dead"]
