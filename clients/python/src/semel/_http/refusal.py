"""The middleware's own answers. The policy's come ready-made from the ledger."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal, Self, TypeVar

from .headers import header_name
from .responses import Response

T = TypeVar("T")
ErrorFormat = Literal["envelope", "problem"]


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = HTTPStatus(status)
        self.code = code

    @classmethod
    def ambiguous(cls, message: str) -> Self:
        return cls(400, "ambiguous_request", message)

    @classmethod
    def key_invalid(cls, message: str) -> Self:
        return cls(400, "idempotency_key_invalid", message)

    @classmethod
    def no_scope(cls) -> Self:
        return cls(401, "unauthenticated", "The request has no credential.")

    @classmethod
    def client_timeout(cls) -> Self:
        return cls(408, "request_timeout", "The request's body did not arrive in time.")

    @classmethod
    def conflict(cls) -> Self:
        message = "This idempotency key was used with a different request."
        return cls(409, "idempotency_conflict", message)

    @classmethod
    def unresolved(cls) -> Self:
        message = "A request with this idempotency key was interrupted and may have taken effect."
        return cls(409, "idempotency_unresolved", message)

    @classmethod
    def not_replayable(cls) -> Self:
        message = "The request with this idempotency key is done, but its response was not kept."
        return cls(410, "idempotency_response_not_kept", message)

    @classmethod
    def body_too_large(cls, limit: int) -> Self:
        return cls(413, "body_too_large", f"The request's body is over the limit of {limit} bytes.")

    @classmethod
    def ledger_unavailable(cls) -> Self:
        return cls._unavailable("ledger_unavailable")

    @classmethod
    def overloaded(cls) -> Self:
        return cls._unavailable("gateway_overloaded")

    @classmethod
    def _unavailable(cls, code: str) -> Self:
        return cls(503, code, "This request was not run. Send it again shortly, with the same key.")


def only(found: Iterable[T], what: str) -> T | None:
    """The one value of something. Where values differ, the application might believe another."""
    if len(distinct := set(found)) > 1:
        raise Refusal.ambiguous(f"The request has different values for {what}.")
    return next(iter(distinct), None)


@dataclass(frozen=True)
class Wording:
    error_format: ErrorFormat
    problem_type: str
    retry_header: str | None

    def __post_init__(self) -> None:
        if self.error_format not in ("envelope", "problem"):
            raise ValueError(f'error_format is "envelope" or "problem", not {self.error_format!r}')
        if self.retry_header is not None:
            header_name(self.retry_header)

    def render(self, refusal: Refusal) -> Response:
        status, code, message = refusal.status, refusal.code, str(refusal)
        content: dict[str, object]
        if self.error_format == "problem":
            headers = [("content-type", "application/problem+json")]
            content = {"type": self.problem_type, "title": status.phrase, "status": status}
            content |= {"detail": message, "code": code}
        else:
            headers = [("content-type", "application/json")]
            content = {"error": {"code": code, "message": message}}
        if status == HTTPStatus.UNAUTHORIZED:
            headers.append(("www-authenticate", 'Bearer realm="api"'))
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            headers.append(("retry-after", "1"))
        if self.retry_header:
            may_help = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.SERVICE_UNAVAILABLE)
            headers.append((self.retry_header.lower(), str(may_help).lower()))
        return Response(status.value, headers, json.dumps(content).encode())
