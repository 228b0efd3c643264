import uuid
from contextlib import closing

import pytest

from link import Link
from remote import FOLDER, Driver
from semel.v1 import ledger_pb2 as pb
from witness import Witness

POLICY = FOLDER / "policy.toml"


def pytest_addoption(parser):
    parser.addoption("--client", required=True, help="such as go, or python-blocking")


def pytest_configure(config):
    config.addinivalue_line("markers", "not_for(*clients, reason): a client, language or form")
    config.addinivalue_line("markers", "cancels: not for Node or a blocking form, which cannot")


def pytest_collection_modifyitems(config, items):
    client = config.getoption("client")
    names = {client, *client.split("-")}

    def is_left_out(item):
        unfit = {name for mark in item.iter_markers("not_for") for name in mark.args}
        return names & (unfit | {"node", "blocking"} if "cancels" in item.keywords else unfit)

    left_out = [item for item in items if is_left_out(item)]
    config.hook.pytest_deselected(items=left_out)
    # The bursts go last, since they take the processor from the other clients' short holds.
    kept = (item for item in items if item not in left_out)
    items[:] = sorted(kept, key=lambda item: item.path.name == "test_burst.py")


@pytest.fixture(scope="session")
def language(pytestconfig):
    return pytestconfig.getoption("client").partition("-")[0]


@pytest.fixture(scope="session")
def driver(language):
    with closing(Driver(language)) as driver:
        yield driver


@pytest.fixture(scope="session")
def ledger(shared, etcd):
    """A replica that the cases share, and so must not harm."""
    return shared.replica(etcd, policy=POLICY)


@pytest.fixture(scope="session")
def witness(ledger):
    with closing(Witness(ledger)) as witness:
        yield witness


@pytest.fixture
def connect(driver, pytestconfig):
    form, clients = pytestconfig.getoption("client").partition("-")[2] or "async", []

    def make(urls, **settings):
        clients.append(driver.connect(urls, form, **settings))
        return clients[-1]

    yield make
    # Nothing waits for this, since a case that failed may have left work that never ends.
    for client in clients:
        client.close()


@pytest.fixture
def client(connect, ledger):
    return connect(ledger.url)


@pytest.fixture
def link(ledger):
    with closing(Link(ledger.url)) as link:
        yield link


@pytest.fixture
def deafened(connect, link):
    """Makes a client whose next calls apply, but are not answered until the link is mended."""

    def make(**settings):
        client = connect(link.url, **settings)
        client.call(pb.AdmitRequest(scope="connects")).result()
        link.lose_replies()
        return client

    return make


@pytest.fixture
def scope():
    return uuid.uuid4().hex


@pytest.fixture
def reserve(scope):
    """Makes requests in a scope of this case's own."""

    def make(value="key", *, namespace="", method="POST", body=b"{}", **fields):
        key = pb.Key(namespace=namespace, scope=scope, value=value, method=method, path="/payouts")
        payload = pb.Payload(content_type="application/json", body=body)
        return pb.ReserveRequest(key=key, payload=payload, **fields)

    return make
