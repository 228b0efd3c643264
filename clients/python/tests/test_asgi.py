"""What is particular to ASGI. The rules of every edge are in tests/http/scenarios.yaml."""

import asyncio
import select
import socket
import threading
from contextlib import ExitStack

import httpx
import pytest

import semel
from api import make_api, serving
from network import always, until
from processes import PATIENCE, eventually
from semel.asgi import SemelMiddleware
from semel.v1 import ledger_pb2 as pb

KEY = {"Idempotency-Key": "key"}


@pytest.fixture
def serve(network, reserve):
    """Starts the API, and returns an HTTP client for it that has the API's `state`."""
    with ExitStack() as stack:

        def start(root_path="", **options):
            client = semel.AsyncClient(network.url, resend_for=0)
            stack.callback(lambda: asyncio.run(client.close()))
            app = make_api(client, **options)
            app.root_path = root_path
            url = stack.enter_context(serving(app))
            headers = {"X-Api-Key": reserve().key.scope, "Connection": "close"}
            http = httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False)
            http.state = app.state
            return stack.enter_context(http)

        yield start


@pytest.fixture
def api(serve):
    return serve()


def code(response):
    return response.status_code, response.json()["error"]["code"]


def is_replay(response):
    return "idempotent-replayed" in response.headers


def test_a_path_is_one_endpoint_with_and_without_its_root(serve):
    api = serve(root_path="/v1")
    assert [api.post(p, headers=KEY).text for p in ("/v1/payouts", "/payouts")] == ["run 1"] * 2


def test_a_last_line_break_does_not_take_a_path_out_of_only(ledger):
    client, only = semel.AsyncClient(ledger.url), lambda request: request.path == "/payouts"
    app = SemelMiddleware(None, client=client, scope="header:X-Api-Key", only=only)
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app))
    assert code(asyncio.run(http.post("http://api/payouts%0A"))) == (401, "unauthenticated")


def test_a_body_that_earlier_middleware_has_consumed_is_an_error(ledger):
    app = make_api(semel.AsyncClient(ledger.url))

    @app.middleware("http")
    async def consume(request, call_next):
        async for _ in request.stream():
            pass
        return await call_next(request)

    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), headers={**KEY, "X-Api-Key": "a"})
    with pytest.raises(RuntimeError, match="earlier middleware has read the body"):
        asyncio.run(http.post("http://api/payouts", content="amount=1"))
    assert app.state.runs == []


def test_an_option_with_commas_also_takes_a_list(serve):
    sources = {"scope": ["cookie:id", "header:X-Api-Key"], "key": ["query:id", "json:/id"]}
    api = serve(**sources, attributes={"amount": ["json:/amount"]}, free_statuses=[307, "4xx"])
    answers = [api.post("/payouts?status=400", json={"id": "a"}) for _ in range(2)]
    assert [answer.text for answer in answers] == ["run 1", "run 2"]


def test_json_that_its_content_type_reads_otherwise_is_refused(serve):
    api = serve(attributes={"amount": "json:/amount"})
    headers = {**KEY, "Content-Type": "application/x-www-form-urlencoded"}
    refused = api.post("/transfers", headers=headers, content='{"amount":1,"a":"&amount=999&"}')
    assert code(refused) == (400, "ambiguous_request")
    assert api.post("/transfers", headers=headers, content='{"amount":1}').text == "run 1"
    assert api.post("/payouts", headers=headers, content="a=1&b=2").text == "run 2"
    headers["Content-Type"] = "application/json; charset=UTF-7"
    refused = api.post("/transfers", headers=headers, content='{"amount":1,"+AGE-mount":999}')
    assert code(refused) == (400, "ambiguous_request")


def test_a_ceiling_reads_the_body_and_leaves_it_for_the_api(api):
    refused = api.post("/transfers", headers=KEY, json={"amount": "100.01"})
    assert code(refused) == (400, "ceiling_exceeded")
    assert api.post("/transfers", headers=KEY, json={}).status_code == 400
    api.post("/transfers", headers=KEY, json={"amount": "100"})
    assert api.state.runs == [b'{"amount":"100"}']


def test_the_work_is_committed_after_its_server_cancels_it(network, reserve, state):
    app, cancelled = make_api(semel.AsyncClient(network.url)), threading.Event()
    network.before["Reserve"] = until(cancelled)

    async def main():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            headers = {**KEY, "X-Api-Key": reserve().key.scope}
            post = asyncio.create_task(http.post("http://api/payouts", headers=headers))
            await asyncio.to_thread(eventually, lambda: network.metadata["Reserve"])
            post.cancel()
            await asyncio.wait([post])
            cancelled.set()
            await asyncio.to_thread(eventually, lambda: state() == pb.STATE_COMMITTED)

    asyncio.run(main())
    assert app.state.runs == [b""]


def test_a_slow_commit_holds_up_the_shutdown_but_not_the_response(network, reserve, state):
    network.before["Commit"] = always
    with serving(make_api(semel.AsyncClient(network.url))) as url:
        headers = {**KEY, "X-Api-Key": reserve().key.scope}
        response = httpx.post(f"{url}/payouts", headers=headers, timeout=PATIENCE, trust_env=False)
        assert (response.status_code, state()) == (201, pb.STATE_IN_PROGRESS)
        threading.Timer(1, network.before.clear).start()
    assert state() == pb.STATE_COMMITTED


def test_background_tasks_do_not_hold_the_key(api):
    assert [is_replay(api.post("/later", headers=KEY)) for _ in range(2)] == [False, True]


def test_a_route_has_its_attempt(api, direct):
    record_id = api.post("/steps", headers=KEY).json()
    assert direct.get(pb.GetRequest(record_id=record_id)).record.key.path == "/steps"


def test_a_scope_that_is_not_text_is_named(ledger):
    app = SemelMiddleware(None, client=semel.AsyncClient(ledger.url), scope=lambda _: 7)
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app))
    with pytest.raises(TypeError, match="scope or an attribute must be a str, not int"):
        asyncio.run(http.get("http://api/payouts"))


def test_a_request_that_is_left_out_needs_no_scope(api):
    assert api.get("/health", headers={"X-Api-Key": ""}).json() == "ok"


@pytest.mark.parametrize(("no_effect", "retry", "runs"), [(True, 500, 2), (False, 409, 1)])
def test_only_no_effect_frees_the_key_of_a_route_that_raises(api, no_effect, retry, runs):
    answers = [api.post(f"/fail?no_effect={no_effect}", headers=KEY) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [500, retry]
    assert len(api.state.runs) == runs


def test_a_record_names_the_status_that_abandoned_it(api, direct, reserve):
    api.post("/payouts?status=503", headers=KEY)
    assert direct.get(pb.GetRequest(key=reserve().key)).record.release_reason == "status 503"


def test_a_function_around_the_application_sees_how_it_ends(serve):
    endings = []

    async def around(attempt, handle, _request):
        try:
            response = await handle()
        except Exception:
            endings.append("rolled back")
            raise
        endings.append((attempt.reservation.attempt, response.body))
        return response

    api = serve(around=around)
    assert api.post("/payouts?status=429", headers=KEY).text == "run 1"
    assert "set-cookie" in api.post("/payouts", headers=KEY).headers
    assert api.post("/payouts", headers=KEY).text == "run 2"
    assert endings == ["rolled back", (1, b"run 2")]


def test_a_function_around_the_application_can_answer_in_its_place(serve):
    async def around(_attempt, _handle, _request):
        return pb.Response(status=201, body=b"found")

    api = serve(around=around)
    assert [api.post("/payouts", headers=KEY).text for _ in range(2)] == ["found"] * 2
    assert api.state.runs == []


def test_a_response_is_not_sent_when_the_function_around_it_fails(serve):
    async def around(_attempt, handle, _request):
        await handle()
        raise RuntimeError("the transaction could not be committed")

    api = serve(around=around)
    assert [api.post("/payouts", headers=KEY).status_code for _ in range(2)] == [500, 409]


def test_a_stalled_upload_gives_way_when_memory_is_short(serve):
    api = serve(max_body_bytes=2 << 20, max_buffered_bytes=4 << 20)
    head = "POST /payouts HTTP/1.1\r\nHost: api\r\nX-Api-Key: a\r\nIdempotency-Key: a\r\n"
    with socket.create_connection((api.base_url.host, api.base_url.port), PATIENCE) as stalled:
        stalled.sendall(f"{head}Content-Length: {2 << 20}\r\n\r\n".encode() + bytes((2 << 20) - 1))

        def has_given_way():
            assert api.post("/payouts", headers=KEY, content=bytes(1000)).status_code == 201
            return select.select([stalled], [], [], 0)[0]

        eventually(has_given_way)
        assert stalled.recv(100).startswith(b"HTTP/1.1 503")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free_statuses": [202]}, "202 must be committed"),
        ({"abandon_statuses": "50x"}, "'50x' is neither a status"),
        ({"free_statuses": [429, "40x"]}, "'40x' is neither a status"),
        ({"key": "const:a"}, "const cannot be a key's source"),
        ({"key": "json:id"}, "starts with a slash: /id"),
        ({"key": "json:/id", "key_header": "Id"}, "not both"),
        ({"scope": "heder:X-Api-Key"}, "'heder:X-Api-Key' is none of header:NAME"),
        ({"cors_origins": "https://shop.example/"}, "nor an origin like"),
        ({"retry_header": "Should Retry"}, "no header name"),
        ({"max_buffered_bytes": 1000}, "must be at least 20971520"),
    ],
)
def test_a_mistaken_option_is_named(ledger, options, message):
    with pytest.raises(ValueError, match=message):
        SemelMiddleware(None, client=semel.AsyncClient(ledger.url), **{"scope": str, **options})
