"""What is particular to ASGI about costs. The rules of every edge are in tests/http."""

import asyncio
import uuid

import httpx
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse

import semel
from api import serving
from processes import PATIENCE, eventually
from semel.asgi import SemelMiddleware
from semel.v1 import ledger_pb2 as pb


@pytest.fixture
def scope():
    return uuid.uuid4().hex


@pytest.fixture
def used(ledger, scope):
    with semel.Client(ledger.url) as client:
        yield (
            lambda namespace: (
                client.get_usage(pb.GetUsageRequest(namespace=namespace, scope=scope)).usage[0].used
            )
        )


@pytest.fixture
def make_app(ledger, scope):
    client = semel.AsyncClient(ledger.url)

    def make(**options):
        app = FastAPI()
        app.add_middleware(SemelMiddleware, client=client, scope=f"const:{scope}", **options)
        app.get("/report")(lambda: "done")

        @app.get("/events")
        def events(request: Request):
            async def stream():
                request.state.semel.set_cost("tokens", 7)
                yield "an event"
                await asyncio.Event().wait()

            return StreamingResponse(stream())

        return app

    yield make
    asyncio.run(client.close())


def connect(url):
    return httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False)


def test_a_function_of_the_request_gives_the_estimates(make_app, used):
    def costs(request):
        return {"tokens": 2 * int(request.header("X-Words")), "images": None}

    with serving(make_app(namespace="metered", costs=costs)) as url, connect(url) as api:
        statuses = [api.get("/report", headers={"X-Words": n}).status_code for n in ("-1", "21")]
    assert (statuses, used("metered")) == ([400, 200], 42)


def test_a_stream_that_a_hang_up_cancels_pays_its_running_total(make_app, used):
    app = make_app(namespace="metered", costs={"tokens": "const:100"})
    with serving(app) as url, connect(url) as api:
        with api.stream("GET", "/events") as response:
            events = response.iter_text()
            assert (next(events), used("metered")) == ("an event", 100)
        eventually(lambda: used("metered") == 7)


def test_a_client_that_has_its_response_finds_its_place_free(make_app):
    with serving(make_app(namespace="one-place")) as url, connect(url) as api:
        assert [api.get("/report").status_code for _ in range(10)] == [200] * 10


def test_the_name_of_a_cost_is_checked_when_the_middleware_is_made(ledger):
    client = semel.AsyncClient(ledger.url)
    with pytest.raises(ValueError, match="'a b' is no cost's name"):
        SemelMiddleware(None, client=client, scope="address", costs={"a b": "const:1"})
