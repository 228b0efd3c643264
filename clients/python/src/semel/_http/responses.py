"""HTTP responses to the ledger's, and back."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..v1 import ledger_pb2 as pb
from .headers import NAME, Headers, items, without

# With this header set to true, an application says that it changed nothing.
NO_EFFECT = "semel-no-effect"
# With this header, an application states the true costs of a request.
COST = "semel-cost"
# These headers speak to the middleware, so no client sees them.
FOR_SEMEL = (NO_EFFECT, COST)

# The hop-by-hop headers; and cookies, which belong to one session while a scope can have many.
NEVER_REPLAYED = {
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "set-cookie",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    *FOR_SEMEL,
}
VALUE = re.compile(r"[\t\x20-\x7e\x80-\xff]*")


class Response(NamedTuple):
    status: int
    headers: Headers
    body: bytes


def to_keep(status: int, headers: Headers, whole_body: bytes | None) -> pb.Response:
    kept = pb.Response(status=status, body=whole_body, body_omitted=whole_body is None)
    for name, value in _replayable(headers):
        kept.headers.add(name=name, value=value)
    return kept


def from_kept(kept: pb.Response) -> Response:
    status = kept.status if 200 <= kept.status < 600 else 500 if kept.status else 200
    return Response(status, _replayable(to_headers(kept.headers)), kept.body)


def framed(response: Response, method: str) -> Response:
    """A replay may have been committed by an operator or by another kind of client, so nothing in
    it is trusted to frame the message."""
    status, headers, body = response
    if method == "HEAD":
        return Response(status, headers, b"")
    headers = without(headers, {"content-length"})
    if status in (204, 304):
        return Response(status, headers, b"")
    return Response(status, [*headers, ("content-length", str(len(body)))], body)


def to_headers(headers: Iterable[pb.Header]) -> Headers:
    """Leaves out any that HTTP cannot carry."""
    pairs = ((header.name, _as_bytes(header.value).strip(" \t")) for header in headers)
    return [(n.lower(), v) for n, v in pairs if NAME.fullmatch(n) and VALUE.fullmatch(v)]


def _as_bytes(value: str) -> str:
    """A value that cannot be one byte for each character is sent as UTF-8."""
    return value if max(value, default="") <= "\xff" else value.encode().decode("latin-1")


def _replayable(headers: Headers) -> Headers:
    return without(headers, NEVER_REPLAYED.union(items(headers, "connection")))
