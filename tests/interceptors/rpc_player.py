"""Plays a scenario's steps against a server, and checks what the caller and the ledger see."""

import hashlib
import json
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass

import grpc
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2

from callers import CODES, messages
from processes import PATIENCE, eventually
from semel.v1 import ledger_pb2 as pb
from written import fill, lines, text

# A server takes a moment to notice that its caller has left.
NOTICE_SECONDS = 0.2


@dataclass(frozen=True)
class Answer:
    """A reply's text, or a status's message and the text of its one detail."""

    code: str
    text: str = ""
    detail: str = ""


class Player(ExitStack):
    """Every step of one player has the same scope."""

    def __init__(self, ledger, namespace="default"):
        super().__init__()
        self.id = uuid.uuid4().hex
        self.ledger, self.namespace = ledger, namespace
        self.last_answer = None
        self.scripts, self.unread = [], []
        self.callback(self.let_handlers_end)

    def play(self, site, steps):
        for step in fill(steps, "$id", self.id):
            print(f"step: {step!r:.500}")
            if "after" in step:
                assert step["after"] == "the handler ends"
                self.let_handlers_end()
                while self.unread:
                    self.check(*self.unread.pop())
            if "committed" in step:
                self.commit(step)
            else:
                self.call(site, step)
        assert not self.unread, "an answer was never read"

    def runs(self):
        return [attempt for script in self.scripts for attempt in runs_of(script)]

    def let_handlers_end(self):
        for script in self.scripts:
            script.with_suffix(".go").touch()

    def call(self, site, step):
        script = site.folder / f"{self.id}-{len(self.scripts)}"
        self.scripts.append(script)
        answer = write_script(script, step.get("handler", {}))
        metadata = lines({**self.metadata(step), "x-script": script.name})
        request, caller = step.get("request", {}), step.get("caller")
        seconds = 2 if caller in ("gives up", "gives up unserved") else PATIENCE
        result, cancel = site.caller.start(site.address, method(step), request, metadata, seconds)
        if not caller:
            return self.check(step, script, result, answer)

        if caller != "gives up unserved":
            eventually(lambda: runs_of(script))
            self.last_answer = answer
        if caller == "goes on":
            return self.unread.append((step, script, result, answer))
        if caller == "cancels":
            cancel()
        assert result.result(PATIENCE).code in ("CANCELLED", "DEADLINE_EXCEEDED")
        time.sleep(NOTICE_SECONDS)

    def metadata(self, step):
        return {"idempotency-key": "key", "x-account": self.id, **step.get("metadata", {})}

    def key(self, step):
        metadata = self.metadata(step)
        if len(scope := text(metadata["x-account"])) > 512:
            scope = f"sha256:{hashlib.sha256(scope.encode()).hexdigest()}"
        key = pb.Key(namespace=self.namespace, scope=scope, method="POST", path=method(step))
        key.value = metadata["idempotency-key"]
        return key

    def commit(self, step):
        """The fingerprint is that of an empty request, unless the step gives another."""
        committed = step["committed"]
        digest = bytes.fromhex(committed.get("sha256", hashlib.sha256().hexdigest()))
        payload = pb.Payload(content_type="application/grpc+proto", digest=digest)
        response = pb.Response(status=committed["status"], body=committed.get("body", "").encode())
        reserve = pb.ReserveRequest(key=self.key(step), payload=payload)
        assert self.ledger.once(reserve, lambda _: response).outcome == pb.OUTCOME_ACQUIRED
        self.last_answer = Answer(CODES.get(response.status))

    def check(self, step, script, result, answer):
        result, gets = result.result(PATIENCE), step["gets"]
        print(f"  got {result!r:.500}")
        if gets == "failure":
            assert result.code in ("UNKNOWN", "INTERNAL")
        elif gets == "replay":
            assert result.trailers.get("idempotent-replayed") == "true"
            assert answer_in(result) == self.last_answer
        elif " " in gets:
            check_refusal(step, result)
        else:
            assert runs_of(script) and result.code == gets
            if "fails" not in step.get("handler", {}):
                # The texts are not compared in the assertion, which could print megabytes.
                is_the_handlers = answer_in(result) == answer
                assert is_the_handlers
                self.last_answer = answer

        for name, part in step.get("trailers", {}).items():
            assert name not in result.trailers if part is None else part in result.trailers[name]
        if "record" in step:
            record = self.ledger.get(pb.GetRequest(key=self.key(step))).record
            found = json_format.MessageToDict(record, preserving_proto_field_name=True)
            assert step["record"].items() <= found.items()


def method(step):
    return f"/interceptors.Payments/{step.get('call', 'Pay')}"


def runs_of(script):
    file = script.with_suffix(".runs")
    return [int(line) for line in file.read_text().split()] if file.exists() else []


def write_script(script, handler):
    does = {"waits": False, "costs": {}, "fails": "", "code": "OK", "detail": "", **handler}
    answer = Answer(does["code"], text(does.get("text", f"to {script.name}")), does["detail"])
    does |= {"code": grpc.StatusCode[answer.code].value[0], "text": answer.text}
    script.with_suffix(".json").write_text(json.dumps(does))
    return answer


def details_in(result):
    status = status_pb2.Status.FromString(result.trailers.get("grpc-status-details-bin", b""))
    if status.details:
        assert (CODES[status.code], status.message) == (result.code, result.message)
    return status.details


def answer_in(result):
    if result.code == "OK":
        return Answer("OK", messages.Reply.FromString(result.reply).text)
    detail = messages.Reply()
    assert [it.Unpack(detail) for it in details_in(result)] in ([], [True])
    return Answer(result.code, result.message, detail.text)


def check_refusal(step, result):
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    assert all(it.Unpack(info) or it.Unpack(retry) for it in details_in(result))
    assert f"{result.code} {info.reason}" == step["gets"]
    assert info.domain == "semel" and result.message
    if "rule" in step:
        assert info.metadata["rule"] == step["rule"]
    if "retry" in step:
        assert (retry.retry_delay.ToMilliseconds() > 0) == step["retry"]
