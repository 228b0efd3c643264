import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import semel
from processes import eventually
from rig import ADAPTERS, AFTER_COMMIT, COMMANDS, Database, Worker, post, start_replica
from semel.v1 import ledger_pb2 as pb

POLICIES = {
    "first": "[namespace.default.quota.payouts]\nmax = 1000",
    # It knows nothing of the first one's keys, as after a loss of the store.
    "empty": "[namespace.default.quota.payouts]\nmax = 1000",
    "per_scope": 'key.per = "scope"',
    "optional": "key.required = false",
    "brief": 'retention = "1s"\nhold = "2s"',
}


@pytest.fixture(scope="session")
def database():
    with Database("fsync=off") as database:
        yield database


@pytest.fixture(scope="session")
def ledgers(shared, etcd):
    urls = {name: start_replica(shared, etcd, name, text).url for name, text in POLICIES.items()}
    return SimpleNamespace(**urls)


@pytest.fixture(scope="session")
def workers(shared, database):
    return {language: shared.start(Worker(language, database)) for language in COMMANDS}


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    return request.param


@pytest.fixture
def send(workers, ledgers, adapter, key):
    def send(ledger=ledgers.first, *, adapter=adapter, key=key, **options):
        worker = workers[ADAPTERS.get(adapter, "python")]
        return post(worker.url, adapter, ledger, key, **options)

    return send


@pytest.fixture
def start():
    """Calls a function in the background, and returns its future."""
    with ThreadPoolExecutor(16) as threads:
        yield threads.submit


@pytest.fixture
def record(ledgers, key):
    """Reads the key's record, which is None while the key is free."""

    def read(ledger=ledgers.first):
        with semel.Client(ledger) as client:
            try:
                return client.get(pb.GetRequest(key=pb.Key(scope="acme", value=key))).record
            except semel.LedgerError as error:
                assert error.reason == "NO_RECORD"
                return None

    return read


@pytest.fixture
def lose_commit(database, send, start, key):
    """Sends a request whose transaction commits, and whose worker is never told so."""

    def lose(*arguments, **options):
        with database.holding(key, AFTER_COMMIT) as held:
            sent = start(send, *arguments, **options)
            database.disconnect(eventually(held))
        assert (answer := sent.result()) is None or answer.status_code == 500
        [payout] = database.payouts(key)
        return payout

    return lose
