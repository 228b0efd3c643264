"""The middleware follows the gateway's rules."""

import asyncio
import socket
import threading
import uuid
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


def test_a_retry_is_a_replay_without_cookies(api):
    first = api.post("/payouts", headers=KEY, json={"a": 1, "b": 2})
    again = api.post("/p%61youts", headers={"Idempotency-Key": '"key"'}, json={"b": 2, "a": 1})
    assert (first.status_code, first.text, is_replay(first)) == (201, "run 1", False)
    assert (again.status_code, again.text, is_replay(again)) == (201, "run 1", True)
    assert (b"x-name", b"Zo\xeb") in again.headers.raw
    assert ("set-cookie" in first.headers, "set-cookie" in again.headers) == (True, False)
    assert code(api.post("/payouts", headers=KEY, json={})) == (409, "idempotency_conflict")
    assert api.state.runs == [b'{"a":1,"b":2}']


def test_a_path_is_one_endpoint_with_and_without_its_root(serve):
    api = serve(root_path="/v1")
    assert [api.post(p, headers=KEY).text for p in ("/v1/payouts", "/payouts")] == ["run 1"] * 2


def test_scopes_of_any_length_or_encoding_are_kept_apart(api):
    unique = uuid.uuid4().hex.encode()
    scopes = [unique, unique * 30, unique * 31, unique + b"\xff", unique + b"\xfe"]
    bodies = [api.post("/payouts", headers={**KEY, "X-Api-Key": s}).text for s in scopes * 2]
    assert bodies == [f"run {number}" for number in range(1, 6)] * 2


@pytest.mark.parametrize(
    ("headers", "refusal"),
    [
        ([], (400, "idempotency_key_required")),
        ([("Idempotency-Key", "a"), ("Idempotency-Key", "b")], (400, "idempotency_key_invalid")),
        ([("Idempotency-Key", '"a", "b"')], (400, "idempotency_key_invalid")),
        ([("Idempotency-Key", b"\xff")], (400, "idempotency_key_invalid")),
        ([*KEY.items(), ("X-Api-Key", "")], (401, "unauthenticated")),
        ([*KEY.items(), ("X-Api-Key", "a"), ("X-Api-Key", "b")], (400, "ambiguous_request")),
    ],
)
def test_a_refused_request_does_not_run(api, headers, refusal):
    assert code(api.post("/payouts", headers=headers)) == refusal
    assert api.state.runs == []


@pytest.mark.parametrize(
    ("target", "statuses", "runs"),
    [
        ("/payouts?status=402", [402, 402], 1),
        ("/payouts?status=429", [429, 429], 2),
        ("/payouts?status=503", [503, 503], 2),
        ("/payouts?status=502", [502, 409], 1),
        ("/fail?no_effect=true", [500, 500], 2),
        ("/fail?no_effect=false", [500, 409], 1),
        ("/stream?chunks=3", [200, 200], 1),
        ("/stream?chunks=3&breaks=true", [500, 409], 1),
    ],
)
def test_how_an_attempt_ends(api, target, statuses, runs):
    assert [api.post(target, headers=KEY).status_code for _ in range(2)] == statuses
    assert len(api.state.runs) == runs


@pytest.mark.parametrize("target", ["/payouts?size=4999995", "/stream?chunks=50"])
def test_a_large_response_passes_whole_and_is_not_kept(api, target):
    assert len(api.post(target, headers=KEY).content) == 5_000_000
    assert code(api.post(target, headers=KEY)) == (410, "idempotency_response_not_kept")


def test_a_body_over_the_limit_passes_only_where_it_is_exempt(serve):
    api, body = serve(namespace="optional", max_body_bytes=1000), bytes(500_000)
    assert api.post("/payouts", headers=KEY, content=body[:1000]).status_code == 201
    assert code(api.post("/payouts", headers=KEY, content=body[:1001])) == (413, "body_too_large")
    api.request("GET", "/payouts", headers=KEY, content=body)
    api.post("/payouts", content=body)
    assert api.state.runs == [body[:1000], body, body]


def test_a_ceiling_reads_the_body_and_leaves_it_for_the_api(api):
    refused = api.post("/transfers", headers=KEY, json={"amount": "100.01"})
    assert code(refused) == (400, "ceiling_exceeded")
    assert api.post("/transfers", headers=KEY, json={}).status_code == 400
    api.post("/transfers", headers=KEY, json={"amount": "100"})
    assert api.state.runs == [b'{"amount":"100"}']


def test_limits_apply_with_and_without_a_key(serve):
    api = serve(namespace="limited")
    responses = [api.post("/payouts", headers=KEY), api.get("/payouts"), api.get("/payouts")]
    assert [response.status_code for response in responses] == [201, 201, 429]
    assert all("ratelimit" in response.headers for response in responses)
    assert api.get("/health", headers={"X-Api-Key": ""}).json() == "ok"


def test_the_work_is_committed_after_its_client_hangs_up(api):
    target = "/stream?chunks=3&slow=true"
    head = f"POST {target} HTTP/1.1\r\nHost: api\r\nX-Api-Key: {api.headers['X-Api-Key']}\r\n"
    with socket.create_connection((api.base_url.host, api.base_url.port)) as connection:
        connection.sendall(f"{head}Idempotency-Key: key\r\n\r\n".encode())
        eventually(lambda: api.state.runs)
    assert code(api.post(target, headers=KEY)) == (409, "idempotency_in_progress")
    api.state.go.set()
    eventually(lambda: is_replay(api.post(target, headers=KEY)))
    assert len(api.post(target, headers=KEY).content) == 300_000
    assert len(api.state.runs) == 1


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


def test_while_the_ledger_is_down_only_the_listed_methods_pass(serve, network):
    api = serve(pass_when_down={"GET"}, error_format="problem")
    network.before["*"] = always
    for refused in (api.post("/payouts"), api.get("/payouts", headers=KEY)):
        assert (refused.status_code, refused.json()["code"]) == (503, "ledger_unavailable")
        assert refused.headers["retry-after"] == "1"
    assert api.get("/payouts").text == "run 1"


def test_a_response_from_elsewhere_cannot_break_the_framing(api, direct, reserve):
    lines = {"Content-Length": "9", "Transfer-Encoding": "chunked", "X-A": "a\r\nb: c", "X-B": "€"}
    headers = [pb.Header(name=name, value=value) for name, value in lines.items()]
    direct.once(reserve(), lambda _: pb.Response(headers=headers, body=b"ok"))
    replay = api.post("/payouts", headers=KEY, json={})
    assert (replay.status_code, replay.text, replay.headers["x-b"]) == (200, "ok", "€")
    assert not {"x-a", "b"} & set(replay.headers)


def test_the_gateway_replays_what_the_middleware_kept(api, serve, processes, ledger):
    # Should the gateway see a new key, this upstream would too.
    upstream = serve(namespace="optional").base_url
    flags = [f"--ledger={ledger.url}", f"--upstream={upstream}", "--scope=header:X-Api-Key"]
    gateway = processes.semel("gateway", *flags).url
    target, body = "/caf%c3%a9/a%3Ab?to=%2f", bytes(5 << 20)
    assert api.post(target, headers=KEY, content=body).status_code == 404
    replay = api.post(gateway + target, headers=KEY, content=body)
    assert (replay.status_code, is_replay(replay)) == (404, True)


def test_a_scope_that_is_not_text_is_named(ledger):
    app = SemelMiddleware(None, client=semel.AsyncClient(ledger.url), scope=lambda _: 7)
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app))
    with pytest.raises(TypeError, match="scope or an attribute must be a str, not int"):
        asyncio.run(http.get("http://api/payouts"))


def test_a_success_cannot_free_its_key(ledger):
    with pytest.raises(ValueError, match="202 must be committed"):
        SemelMiddleware(None, client=semel.AsyncClient(ledger.url), scope=str, free_statuses=[202])
