"""The queue wrapper's shared cases, with both clients."""

import asyncio
import json
import socket
import uuid
from pathlib import Path

import grpc
import pytest

import semel
from semel.v1 import ledger_pb2 as pb
from semel.v1.ledger_pb2_grpc import LedgerStub

FOLDER = Path(__file__).parents[3] / "tests/queues"
CASES = json.loads((FOLDER / "cases.json").read_text())


@pytest.fixture(scope="module")
def urls(shared, etcd):
    unanswered = shared.enter_context(socket.socket())
    unanswered.bind(("127.0.0.1", 0))
    real = shared.replica(etcd, "--etcd-prefix=/queues", policy=FOLDER / "policy.toml").url
    return {"real": real, "down": f"http://127.0.0.1:{unanswered.getsockname()[1]}"}


def consume_blocking(url, request, work):
    with semel.Client(url, resend_for=0) as client:
        return client.consume(request, work, retry_delay=7)


def consume_awaiting(url, request, work):
    async def consume():
        async with semel.AsyncClient(url, resend_for=0) as client:
            in_thread = lambda attempt: asyncio.to_thread(work, attempt)  # noqa: E731
            return await client.consume(request, in_thread, retry_delay=7)

    return asyncio.run(consume())


def deliver(consume, urls, scope, delivery):
    attempts = []

    def work(attempt):
        attempts.append(attempt.reservation.attempt)
        if "during" in delivery:
            deliver(consume, urls, scope, delivery["during"])
        match delivery.get("work"):
            case "fails":
                raise RuntimeError
            case "no effect":
                raise semel.NoEffect
            case "is released":
                with grpc.insecure_channel(urls["real"].removeprefix("http://")) as channel:
                    LedgerStub(channel).Release(pb.ReleaseRequest(token=attempt.reservation.token))
        return pb.Response(body=b"result")

    key = pb.Key(namespace=delivery.get("namespace"), scope=scope)
    key.value = delivery.get("id", "event-1")
    payload = pb.Payload(content_type="application/json", body=delivery.get("body", "{}").encode())
    request = pb.ReserveRequest(key=key, payload=payload, resume=delivery.get("resume"))
    verdict = consume(urls[delivery.get("ledger", "real")], request, work)

    assert (verdict.action.value, verdict.reason) == (delivery["action"], delivery["reason"])
    assert attempts == ([delivery["attempt"]] if "attempt" in delivery else [])
    least, most = delivery.get("delay", [0, 0])
    assert least <= verdict.delay <= most
    if "response" in delivery:
        assert verdict.response.body.decode() == delivery["response"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.parametrize("consume", [consume_blocking, consume_awaiting])
def test_case(consume, urls, case):
    scope = uuid.uuid4().hex
    for delivery in case["deliveries"]:
        deliver(consume, urls, scope, delivery)


@pytest.mark.parametrize("kind", [semel.NotReserved, semel.NotCommitted])
def test_a_ledger_error_that_the_work_raises_is_a_failure_of_the_work(urls, kind):
    def work(_):
        raise kind(grpc.StatusCode.INVALID_ARGUMENT, "BAD_REQUEST", "from a nested call")

    request = pb.ReserveRequest(key=pb.Key(scope=uuid.uuid4().hex, value="event"))
    verdict = consume_blocking(urls["real"], request, work)
    assert (verdict.action, verdict.reason) == (semel.Action.RETRY, "failed")
    assert isinstance(verdict.error, kind)
