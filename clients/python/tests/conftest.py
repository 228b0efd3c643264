import asyncio
import inspect
import uuid
from contextlib import closing

import pytest

import semel
from network import Network
from semel.v1 import ledger_pb2 as pb


@pytest.fixture
def network(ledger):
    with closing(Network(ledger.url)) as network:
        yield network


@pytest.fixture
def direct(ledger):
    with semel.Client(ledger.url) as client:
        yield client


@pytest.fixture
def reserve():
    """Makes requests for one key, in a scope of this test's own."""
    scope = uuid.uuid4().hex

    def make(value="key", *, namespace="", method="POST", body=b"{}", **fields):
        key = pb.Key(namespace=namespace, scope=scope, value=value, method=method, path="/payouts")
        payload = pb.Payload(content_type="application/json", body=body)
        return pb.ReserveRequest(key=key, payload=payload, **fields)

    return make


@pytest.fixture
def state(direct, reserve):
    """The state of this test's key, or None while it is free."""

    def read():
        try:
            return direct.get(pb.GetRequest(key=reserve().key)).record.state
        except semel.LedgerError as error:
            assert error.reason == "NO_RECORD"
            return None

    return read


class Blocking:
    """Gives an AsyncClient or an AsyncAttempt the interface of its twin, so one test runs both."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        member = getattr(self.inner, name)
        if inspect.iscoroutinefunction(member):
            return lambda *arguments: asyncio.run(member(*arguments))
        return member

    def once(self, request, work):
        return self.__getattr__("once")(
            request, lambda attempt: asyncio.to_thread(work, Blocking(attempt))
        )


@pytest.fixture(params=["sync", "asyncio"])
def connect(request):
    clients = []

    def make(urls, **options):
        if request.param == "sync":
            clients.append(semel.Client(urls, **options))
        else:
            clients.append(Blocking(semel.AsyncClient(urls, **options)))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def client(connect, ledger):
    return connect(ledger.url)
