"""What only Python's interceptors do. tests/interceptors has the rules of every language's.

The service under test borrows the messages of Ledger.Get.
"""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest

import semel
from processes import PATIENCE, eventually
from semel.grpc import AsyncSemelInterceptor, SemelInterceptor
from semel.v1 import ledger_pb2 as pb
from semel.v1 import ledger_pb2_grpc as stubs


def reply(_request, _context):
    return pb.GetResponse(record=pb.Record(id="done"))


def start_threads(stack, url, servicer, options):
    client = stack.enter_context(semel.Client(url))
    interceptor = SemelInterceptor(client=client, **options)
    server = grpc.server(ThreadPoolExecutor(4), interceptors=[interceptor])
    stubs.add_LedgerServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    stack.callback(server.stop, None)
    return port


def start_aio(stack, url, servicer, options):
    ports, stop = [], threading.Event()

    async def serve():
        async with semel.AsyncClient(url) as client:
            server = grpc.aio.server(interceptors=[AsyncSemelInterceptor(client=client, **options)])
            stubs.add_LedgerServicer_to_server(servicer, server)
            port = server.add_insecure_port("127.0.0.1:0")
            await server.start()
            ports.append(port)
            await asyncio.to_thread(stop.wait)
            await server.stop(None)

    stack.enter_context(ThreadPoolExecutor()).submit(asyncio.run, serve())
    stack.callback(stop.set)
    return eventually(lambda: ports)[0]


@pytest.fixture(params=[start_threads, start_aio])
def site(request, ledger):
    """A server whose Get runs the first of `handlers`, and then drops it."""
    scope, handlers = uuid.uuid4().hex, []
    servicer = stubs.LedgerServicer()
    servicer.Get = lambda *arguments: handlers.pop(0)(*arguments)
    with ExitStack() as stack:
        options = {"scope": lambda call: call.metadata("X-Account")}
        port = request.param(stack, ledger.url, servicer, options)
        stub = stubs.LedgerStub(stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}")))
        metadata = [("x-account", scope), ("idempotency-key", "key")]
        yield SimpleNamespace(
            handlers=handlers,
            call=lambda: stub.Get.future(pb.GetRequest(), PATIENCE, metadata),
        )


def test_a_status_object_is_replayed(site):
    status = SimpleNamespace(code=grpc.StatusCode.NOT_FOUND, details="gone", trailing_metadata=())
    site.handlers.append(lambda _, context: context.abort_with_status(status))
    for call in site.call().exception(), site.call().exception():
        assert (call.code(), call.details()) == (status.code, "gone")


def test_a_method_that_is_not_implemented_frees_the_key(site):
    site.handlers += [stubs.LedgerServicer().Get, reply]
    assert site.call().code() == grpc.StatusCode.UNIMPLEMENTED
    assert site.call().result().record.id == "done"


def test_no_effect_keeps_the_status_that_the_handler_set(site):
    def closed(_request, context):
        context.set_code(grpc.StatusCode.FAILED_PRECONDITION)
        raise semel.NoEffect

    site.handlers += [closed, reply]
    assert site.call().code() == grpc.StatusCode.FAILED_PRECONDITION
    assert site.call().code() == grpc.StatusCode.OK


def test_a_handler_that_returns_no_reply_abandons_the_attempt(site):
    site.handlers.append(lambda *_: None)
    assert "must return a GetResponse" in site.call().details()
    assert site.call().code() == grpc.StatusCode.FAILED_PRECONDITION


def test_initial_metadata_reaches_the_first_caller(site):
    def handler(request, context):
        context.send_initial_metadata([("x-region", "eu")])
        return reply(request, context)

    site.handlers.append(handler)
    assert ("x-region", "eu") in site.call().initial_metadata()


def test_a_handler_on_a_thread_is_settled_when_it_ends_and_not_when_its_caller_leaves(
    ledger, direct
):
    scope, has_begun, has_left = uuid.uuid4().hex, threading.Event(), threading.Event()

    def handler(request, context):
        context.add_done_callback(lambda _: has_left.set())
        has_begun.set()
        has_left.wait(PATIENCE)
        context.semel.set_cost("tokens", 7)
        return reply(request, context)

    servicer = stubs.LedgerServicer()
    servicer.Get = handler
    options = {"scope": f"const:{scope}", "namespace": "keyless", "costs": {"tokens": "const:1"}}
    with ExitStack() as stack:
        port = start_aio(stack, ledger.url, servicer, options)
        stub = stubs.LedgerStub(stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}")))
        call = stub.Get.future(pb.GetRequest())
        assert has_begun.wait(PATIENCE)
        call.cancel()
        usage = pb.GetUsageRequest(namespace="keyless", scope=scope)
        eventually(lambda: direct.get_usage(usage).usage[0].used == 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "const:a"}, "would share it"),
        ({"key": ""}, "cannot be empty"),
        ({"scope": "header:x-account"}, "none of"),
        ({"scope": "metadata:account-bin"}, "none of"),
        ({"attributes": {"amount": "field:payout..amount"}}, "none of"),
        ({"free_codes": [grpc.StatusCode.OK]}, "must be committed"),
        ({"abandon_codes": [14]}, "no grpc.StatusCode"),
    ],
)
def test_a_mistaken_option_is_refused(options, message):
    client = semel.Client("http://127.0.0.1:50051")
    with pytest.raises((TypeError, ValueError), match=message):
        SemelInterceptor(client=client, **{"scope": "const:a", **options})


def test_a_health_check_is_left_alone():
    interceptor = SemelInterceptor(client=semel.Client("http://127.0.0.1:50051"), scope="const:a")
    handler = grpc.unary_unary_rpc_method_handler(reply)
    check = SimpleNamespace(method="/grpc.health.v1.Health/Check")
    assert interceptor.intercept_service(lambda _: handler, check) is handler
