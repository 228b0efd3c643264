"""What a caller is told: a handler's answer, a replay of one, or a refusal."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from .._errors import CODES
from .._replicas import STATUS_TRAILER
from ..v1 import ledger_pb2 as pb

Metadata = list[tuple[str, str | bytes]]

REFUSED = {
    pb.OUTCOME_IN_PROGRESS: StatusCode.ABORTED,
    pb.OUTCOME_CONFLICT: StatusCode.INVALID_ARGUMENT,
    pb.OUTCOME_INVALID: StatusCode.INVALID_ARGUMENT,
    pb.OUTCOME_RATE_LIMITED: StatusCode.RESOURCE_EXHAUSTED,
    pb.OUTCOME_QUOTA_EXCEEDED: StatusCode.RESOURCE_EXHAUSTED,
    pb.OUTCOME_NOT_REPLAYABLE: StatusCode.ALREADY_EXISTS,
}

# A name for metadata that is text, and that gRPC does not use itself.
TEXT_NAME = re.compile(r"(?!grpc-|content-type\Z)[0-9a-z_.-]+(?<!-bin)")
TEXT_VALUE = re.compile(r"[ -~]*")


@dataclass
class Answer:
    """A reply if the code is OK, and otherwise a status whose details are in the trailers."""

    code: StatusCode = StatusCode.OK
    message: str = ""
    reply: object = None
    headers: Metadata = field(default_factory=list)
    trailers: Metadata = field(default_factory=list)

    @classmethod
    def of_status(cls, status: status_pb2.Status) -> Self:
        details: Metadata = [(STATUS_TRAILER, status.SerializeToString())] if status.details else []
        return cls(CODES[status.code], status.message, trailers=details)

    @classmethod
    def of_kept(cls, kept: pb.Response, reply_type: type[Message]) -> Self:
        """Raises a Refusal for a response that an HTTP edge or an operator gave another form."""
        with suppress(DecodeError):
            if kept.status == 0:
                return cls(reply=reply_type.FromString(kept.body))
            if kept.status in CODES:
                status = status_pb2.Status.FromString(kept.body)
                status.code = kept.status
                return cls.of_status(status)
        raise Refusal.not_replayable()

    def to_keep(self, reply_type: type[Message]) -> pb.Response:
        if self.code is StatusCode.OK:
            if not isinstance(self.reply, reply_type):
                kinds = f"{reply_type.__name__}, not {type(self.reply).__name__}"
                raise TypeError(f"the handler must return a {kinds}")
            return pb.Response(body=self.reply.SerializeToString())
        status = status_pb2.Status()
        if isinstance(details := dict(self.trailers).get(STATUS_TRAILER), bytes):
            with suppress(DecodeError):
                status = status_pb2.Status.FromString(details)
        status.code, status.message = self.code.value[0], self.message
        return pb.Response(status=status.code, body=status.SerializeToString())


class Refusal(Exception):
    def __init__(self, code: StatusCode, refusal: pb.Refusal) -> None:
        super().__init__(refusal.message)
        self._code, self._refusal = code, refusal

    @classmethod
    def by_ledger(cls, reply: pb.ReserveResponse) -> Self:
        return cls(REFUSED.get(reply.outcome, StatusCode.FAILED_PRECONDITION), reply.refusal)

    @classmethod
    def no_scope(cls) -> Self:
        refusal = pb.Refusal(code="unauthenticated", message="The call has no credential.")
        return cls(StatusCode.UNAUTHENTICATED, refusal)

    @classmethod
    def ambiguous(cls, name: str) -> Self:
        message = f"The call has different values for the metadata {name}."
        refusal = pb.Refusal(code="ambiguous_request", message=message)
        return cls(StatusCode.INVALID_ARGUMENT, refusal)

    @classmethod
    def bad_request(cls, message: str) -> Self:
        return cls(StatusCode.INVALID_ARGUMENT, pb.Refusal(code="bad_request", message=message))

    @classmethod
    def not_replayable(cls) -> Self:
        message = "The call with this idempotency key is done, but its reply was not kept."
        refusal = pb.Refusal(code="idempotency_response_not_kept", message=message)
        return cls(StatusCode.ALREADY_EXISTS, refusal)

    @classmethod
    def ledger_unavailable(cls) -> Self:
        refusal = pb.Refusal(code="ledger_unavailable", retry_after=Duration(seconds=1))
        refusal.message = "This call was not run. Send it again shortly, with the same key."
        return cls(StatusCode.UNAVAILABLE, refusal)

    def answer(self) -> Answer:
        refusal = self._refusal
        status = status_pb2.Status(code=self._code.value[0], message=refusal.message)
        # Only as bytes is `upper` limited to ASCII.
        reason = refusal.code.encode().upper().decode()
        info = error_details_pb2.ErrorInfo(domain="semel", reason=reason)
        if refusal.rule:
            info.metadata["rule"] = refusal.rule
        status.details.add().Pack(info)
        if refusal.HasField("retry_after"):
            status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=refusal.retry_after))
        return Answer.of_status(status)


def to_trailers(headers: Iterable[pb.Header]) -> Metadata:
    """Leaves out any that gRPC cannot carry."""
    pairs = ((header.name.lower(), header.value) for header in headers)
    return [(n, v) for n, v in pairs if TEXT_NAME.fullmatch(n) and TEXT_VALUE.fullmatch(v)]
