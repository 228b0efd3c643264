"""What only the WSGI middleware does. tests/http has the rules that it shares with other edges."""

import io
import subprocess
import sys
import uuid
from contextlib import closing
from types import SimpleNamespace
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest

import semel
from processes import PATIENCE, killing
from semel.v1 import ledger_pb2 as pb
from semel.wsgi import SemelMiddleware

TEXT = [("Content-Type", "text/plain")]


def echo(environ, start_response):
    start_response("201 Created", TEXT)
    return [environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))]


@pytest.fixture
def post(ledger):
    """Sends a request with this test's key, while a validator watches the middleware."""
    scope = uuid.uuid4().hex

    def post(app, body=b"{}", environ=(), **options):
        environ = {
            "REQUEST_METHOD": "POST",
            "SCRIPT_NAME": "",
            "PATH_INFO": "/payouts",
            "QUERY_STRING": "",
            "HTTP_IDEMPOTENCY_KEY": "key",
            "CONTENT_LENGTH": str(len(body)),
            "wsgi.input": io.BytesIO(body),
            **dict(environ),
        }
        setup_testing_defaults(environ)
        got = SimpleNamespace()

        def start_response(status, headers, _exc_info=None):
            got.status, got.headers = int(status[:3]), dict(headers)
            return pytest.fail

        options.setdefault("scope", f"const:{scope}")
        middleware = SemelMiddleware(validator(app), client=client, **options)
        with closing(validator(middleware)(environ, start_response)) as parts:
            got.body = b"".join(parts)
        got.is_replay = "idempotent-replayed" in got.headers
        return got

    with semel.Client(ledger.url) as client:
        yield post


def lazy(_environ, start_response):
    start_response("201 Created", TEXT)
    yield from (b"", b"pa", b"id")


def writing(_environ, start_response):
    start_response("201 Created", TEXT)(b"pa")
    return [b"id"]


@pytest.mark.parametrize("app", [lazy, writing])
def test_every_way_of_answering_is_replayed(post, app):
    first, again = post(app), post(app)
    assert (first.status, first.body, first.is_replay) == (201, b"paid", False)
    assert (again.status, again.body, again.is_replay) == (201, b"paid", True)


def test_a_head_that_is_replaced_by_an_errors_abandons_the_attempt(post):
    def app(_environ, start_response):
        start_response("201 Created", TEXT)
        yield b""
        start_response("500 Oops", TEXT, (OSError, OSError(), None))
        yield b"failed"

    assert post(app).status == 500
    assert b"idempotency_unresolved" in post(echo).body


def test_an_application_that_raises_no_effect_frees_the_key(post):
    def app(_environ, _start_response):
        raise semel.NoEffect

    with pytest.raises(semel.NoEffect):
        post(app)
    assert post(echo, b"another").body == b"another"


def test_a_body_that_is_cut_short_is_not_run(post):
    assert post(pytest.fail, b"{", {"CONTENT_LENGTH": "2"}).status == 400
    assert post(echo).status == 201


def test_a_function_may_read_the_body_which_the_application_still_gets(post):
    body = uuid.uuid4().hex.encode()
    options = {"scope": lambda request: request.body().decode()}
    assert [post(echo, body, **options).body for _ in "12"] == [body, body]


def test_only_cannot_be_slipped_by_a_path_that_flask_tidies(post):
    options = {"only": lambda request: request.path == "/payouts"}
    assert post(echo, environ={"PATH_INFO": "/health"}, scope=pytest.fail, **options).status == 201
    assert post(pytest.fail, environ={"PATH_INFO": "//payouts"}, **options).status == 400


def test_what_around_returns_is_committed_and_sent(post):
    def around(_attempt, handle, _request):
        response = handle()
        response.body += b"!"
        return pb.Response(status=202, headers=response.headers, body=response.body)

    for got in post(lazy, around=around), post(lazy):
        assert (got.status, got.body) == (202, b"paid!")


def test_an_async_client_is_refused(ledger):
    with pytest.raises(TypeError, match="AsyncClient"):
        SemelMiddleware(echo, client=semel.AsyncClient(ledger.url), scope="address")


UNCLOSED = """
import gc, sys, flask, semel, semel.wsgi

app = flask.Flask("unclosed")
app.get("/")(lambda: iter("streamed"))
with semel.Client(sys.argv[1]) as client:
    app.wsgi_app = semel.wsgi.SemelMiddleware(app.wsgi_app, client=client, scope="const:unclosed")
    assert app.test_client().get("/").status_code == 200
    gc.collect()
"""


def test_a_response_that_is_dropped_unclosed_does_not_keep_the_client_open(ledger):
    subprocess.run([sys.executable, "-c", UNCLOSED, ledger.url], check=True, timeout=PATIENCE)


FORKING = """
import os, signal, sys, semel
from semel.v1 import ledger_pb2 as pb

client = semel.Client(sys.argv[1])

def gets_only_its_own_responses(name):
    # So many calls open a stream, which is still open at the fork.
    for number in range(12):
        own = f"{name}-{number}".encode()
        request = pb.ReserveRequest(key=pb.Key(scope="fork", value=own))
        for work in lambda _: pb.Response(body=own), None:
            assert client.once(request, work).response.body == own

for turn in range(3):
    gets_only_its_own_responses(f"before-{turn}")
    if not (child := os.fork()):
        signal.alarm(30)
        gets_only_its_own_responses(f"child-{turn}")
        os._exit(0)
    gets_only_its_own_responses(f"parent-{turn}")
    assert os.waitpid(child, 0)[1] == 0
"""


def test_a_client_that_was_used_before_a_fork_works_on_both_sides_at_once(ledger):
    subprocess.run([sys.executable, "-c", FORKING, ledger.url], check=True, timeout=PATIENCE)


EXITING = """
import sys, flask, semel, semel._waiting, semel.wsgi

semel._waiting.ENDING_PATIENCE = 0
app = flask.Flask("exiting")
app.post("/")(lambda: input("working\\n"))
client = semel.Client(sys.argv[1])
app.wsgi_app = semel.wsgi.SemelMiddleware(app.wsgi_app, client=client, scope="const:exiting")
print(app.test_client().post("/", headers={"Idempotency-Key": "key"}).text, flush=True)
"""


def test_a_worker_that_exits_waits_for_its_commit(processes, etcd):
    replica = processes.replica(etcd)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with killing([sys.executable, "-c", EXITING, replica.url], **pipes) as worker:
        assert worker.stdout.readline() == "working\n"
        replica.kill()
        print("paid", file=worker.stdin, flush=True)
        assert worker.stdout.readline() == "paid\n"
        replica.start()
        assert worker.wait(PATIENCE) == 0
    with semel.Client(replica.url) as client:
        record = client.get(pb.GetRequest(key=pb.Key(scope="exiting", value="key"))).record
    assert record.response.body == b"paid"
