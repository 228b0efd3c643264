"""What the ledger really holds, read without any of the clients under test."""

import re
import uuid
from datetime import timedelta

import grpc
import httpx

from processes import PATIENCE, eventually
from semel.v1 import ledger_pb2 as pb
from semel.v1.ledger_pb2_grpc import LedgerStub

SECOND = timedelta(seconds=1)
PAID = pb.Response(status=201, headers=[pb.Header(name="location", value="/1")], body=b"paid")


class Witness:
    def __init__(self, replica):
        self.channel = grpc.insecure_channel(
            replica.url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)]
        )
        self.stub = LedgerStub(self.channel)

    def close(self):
        self.channel.close()

    def record(self, request):
        """The record of a Reserve's key, or None while the key is free."""
        try:
            return self.stub.Get(pb.GetRequest(key=request.key), PATIENCE).record
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.NOT_FOUND
            return None

    def state(self, request):
        record = self.record(request)
        return record and record.state

    def wait_for(self, request, state):
        eventually(lambda: self.state(request) == state)

    def acquire(self, request):
        """Takes the key, and returns the token. Nothing extends its hold."""
        reply = self.stub.Reserve(request, PATIENCE)
        assert reply.outcome == pb.OUTCOME_ACQUIRED
        return reply.reservation.token

    def outlast(self, hold):
        """Waits until a hold of this length, taken before now, must have lapsed or been renewed."""
        # A hold may end up to 3 seconds late.
        key = pb.Key(scope="witness", value=uuid.uuid4().hex)
        longer = pb.ReserveRequest(key=key, hold=hold + 3 * SECOND)
        self.acquire(longer)
        self.wait_for(longer, pb.STATE_ABANDONED)

    def used(self, namespace, scope):
        """How much of the namespace's one limit the scope has used."""
        request = pb.GetUsageRequest(namespace=namespace, scope=scope)
        [usage] = self.stub.GetUsage(request, PATIENCE).usage
        return usage.used


def count(replica, metric, **labels):
    """The sum of a replica's series that have these labels."""
    text = httpx.get(replica.ready_url.replace("readyz", "metrics"), trust_env=False).text
    return sum(
        int(value)
        for found, value in re.findall(rf"^{metric}(\{{.*\}})? (\d+)$", text, re.MULTILINE)
        if all(f'{name}="{wanted}"' in found for name, wanted in labels.items())
    )
