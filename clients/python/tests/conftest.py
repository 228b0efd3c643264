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
