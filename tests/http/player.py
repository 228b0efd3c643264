"""Plays a scenario's steps against an edge, and checks what the client and the API see."""

import gzip
import hashlib
import http.client
import json
import time
import uuid
import zlib
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

import brotli
import zstandard

import semel
from processes import PATIENCE, eventually
from semel.v1 import ledger_pb2 as pb
from written import fill, lines, text

CODINGS = {
    "gzip": (gzip.compress, gzip.decompress),
    "deflate": (zlib.compress, zlib.decompress),
    "br": (brotli.compress, brotli.decompress),
    "zstd": (zstandard.compress, zstandard.decompress),
}

# The namespace `short-hold` has a hold of 2 s, which may lapse up to 3 s late.
HOLD_SECONDS = 5


@dataclass
class Answer:
    """What the API answers in a step."""

    status: int
    body: bytes
    is_compressed: bool = False


class Player(ExitStack):
    def __init__(self, scenario, folder, ledger_url, address, host):
        super().__init__()
        self.id = uuid.uuid4().hex
        self.scenario = fill(scenario, "$id", self.id)
        self.folder, self.ledger_url, self.address, self.host = folder, ledger_url, address, host
        self.last_answer = None
        self.waiting, self.unread = [], []
        self.callback(self.let_the_api_answer)

    def play(self):
        for number, step in enumerate(self.scenario["steps"], 1):
            print(f"step {number}: {step}")
            if step.get("after") == "a hold has passed":
                time.sleep(HOLD_SECONDS)
            elif "after" in step:
                assert step["after"] == "the API answers"
                self.let_the_api_answer()
                while self.unread:
                    self.check(*self.unread.pop())
            if "committed" in step:
                self.commit(step)
            elif "gets" in step or "client" in step:
                self.request(step, f"{self.id}-{number}")
            if "used" in step:
                self.await_usage(step["used"])
        assert not self.unread, "a response was never read"
        runs = sum(len(self.runs(file.stem)) for file in self.folder.glob(f"{self.id}-*.runs"))
        assert runs == self.scenario["runs"]

    def let_the_api_answer(self):
        for script in self.waiting:
            (self.folder / f"{script}.go").touch()

    def runs(self, script):
        file = self.folder / f"{script}.runs"
        return [json.loads(run) for run in file.read_text().splitlines()] if file.exists() else []

    def request(self, step, script):
        answer = self.write_script(step.get("api", {}), script)
        connection = self.send(step, script)
        client = step.get("client")
        if client in ("goes on", "hangs up"):
            eventually(lambda: self.runs(script))
            self.waiting.append(script)
            self.last_answer = answer
        if client == "goes on":
            self.unread.append((step, script, connection, answer))
        elif client == "hangs up":
            if step["api"].get("pauses"):
                with connection.getresponse() as response:
                    assert response.read(1) == answer.body[:1]
            connection.close()
        elif client != "stalls" or "gets" in step:
            self.check(step, script, connection, answer)

    def write_script(self, api, script):
        status, headers = api.get("status", 201), lines(api.get("headers", {}))
        body = text(api.get("body", f"answer to {script}")).encode("latin-1")
        sent = body = b"" if status in (204, 304) else body
        if coding := api.get("coding"):
            sent = CODINGS[coding][0](body)
            headers.append(("Content-Encoding", coding))
        does = {"status": status, "headers": headers, "chunks": api.get("chunks", 1)}
        does |= {"waits": api.get("waits", False), "fails": api.get("fails")}
        does |= {"pauses": api.get("pauses", False), "costs": api.get("costs", {})}
        (self.folder / f"{script}.json").write_text(json.dumps(does))
        (self.folder / f"{script}.body").write_bytes(sent)
        return Answer(status, body, bool(coding))

    def send(self, step, script):
        method, target, body = request_of(step)
        headers = {
            "Host": self.host,
            "X-Script": script,
            "X-Api-Key": self.id,
            "Idempotency-Key": step.get("key", "key"),
            "Content-Type": "application/json",
            **step.get("headers", {}),
        }
        is_chunked = headers.get("Transfer-Encoding") is not None
        if not is_chunked:
            headers["Content-Length"] = str(len(body))
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        self.enter_context(closing(connection))
        connection.putrequest(method, target, skip_host=True, skip_accept_encoding=True)
        for name, value in lines(headers):
            connection.putheader(name, value.encode("latin-1"))
        # An edge may refuse a request, and close its connection, before it has read the body.
        with suppress(ConnectionError):
            sent = body[:-1] if step.get("client") == "stalls" else body
            connection.endheaders(sent, encode_chunked=is_chunked)
        return connection

    def commit(self, step):
        method, target, body = request_of(step)
        namespace, scope = self.scenario["options"]["namespace"], step.get("scope", self.id)
        key = pb.Key(namespace=namespace, scope=scope, method=method, path=target)
        key.value = step.get("key", "key")
        payload = pb.Payload(content_type="application/json", body=body)
        response = pb.Response(body=step["committed"]["body"].encode())
        for name, value in lines(step["committed"].get("headers", {})):
            response.headers.add(name=name, value=value)
        with semel.Client(self.ledger_url) as client:
            done = client.once(pb.ReserveRequest(key=key, payload=payload), lambda _: response)
        assert done.outcome == pb.OUTCOME_ACQUIRED
        self.last_answer = Answer(200, response.body)

    def await_usage(self, expected):
        request = pb.GetUsageRequest(namespace=self.scenario["options"]["namespace"], scope=self.id)

        def read():
            return {usage.rule: usage.used for usage in client.get_usage(request).usage}

        with semel.Client(self.ledger_url) as client:
            try:
                eventually(lambda: expected.items() <= read().items())
            finally:
                print(f"  used {read()}")

    def check(self, step, script, connection, answer):
        gets = step["gets"]
        try:
            response = connection.getresponse()
            body = response.read()
        except (ConnectionError, http.client.IncompleteRead):
            assert gets == "failure", "the connection broke"
            return
        print(f"  got {response.status} {response.getheaders()} {body[:200]}")

        assert ("Idempotent-Replayed" in response.headers) == (gets == "replay")
        if gets == "failure":
            assert response.status >= 500
        elif gets == "replay":
            check_answer(response, body, self.last_answer)
        elif isinstance(gets, str):
            refusal = json.loads(body)
            assert f"{response.status} {refusal.get('error', refusal)['code']}" == gets
            assert step.get("members", {}).items() <= refusal.items()
        else:
            assert response.status == gets
        for name, expected in step.get("with", {}).items():
            check_header(name, response.getheader(name), expected)

        for run in self.runs(script):
            assert run["sha256"] == hashlib.sha256(request_of(step)[2]).hexdigest()
            assert step.get("api_sees", {}).items() <= run.items()
            if gets != "failure":
                check_answer(response, body, answer)
                self.last_answer = answer


def request_of(step):
    method, target = text(step.get("send", "POST /payouts")).split(" ")
    body = step.get("body", "{}" if method == "POST" else "")
    return method, target, text(body).encode("latin-1")


def check_answer(response, body, answer):
    if answer.is_compressed and (coding := response.getheader("Content-Encoding")):
        body = CODINGS[coding][1](body)
    # The bodies are not compared in the assertion, which would print megabytes.
    is_same_body = body == answer.body
    assert (response.status, is_same_body) == (answer.status, True)


def check_header(name, value, expected):
    if not isinstance(expected, dict):
        assert value == expected, name
    elif "has" in expected:
        assert value is not None and expected["has"].lower() in value.lower(), name
    else:
        items = {item.strip() for item in (value or "").lower().split(",")}
        assert {item.lower() for item in expected["lists"]} <= items, name
