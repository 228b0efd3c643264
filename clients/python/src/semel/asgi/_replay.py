"""ASGI's responses to the ledger's, and back."""

import re
from collections.abc import Iterable

from ..v1 import ledger_pb2 as pb
from ._types import Message, Send

Headers = list[tuple[bytes, bytes]]

# The hop-by-hop headers; and cookies, which belong to one session while a scope can have many.
NEVER_REPLAYED = {
    b"connection",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"set-cookie",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}
NAME = re.compile(rb"[a-z0-9!#$%&'*+.^_`|~-]+")
VALUE = re.compile(rb"[\t\x20-\x7e\x80-\xff]*")


def to_keep(start: Message, whole_body: bytes | None) -> pb.Response:
    """HTTP's values are bytes and protobuf's are text. A character for each byte loses nothing."""
    kept = pb.Response(status=start["status"], body=whole_body, body_omitted=whole_body is None)
    for name, value in _replayable(start.get("headers", ())):
        kept.headers.add(name=name.decode("latin-1"), value=value.decode("latin-1"))
    return kept


async def send_kept(kept: pb.Response, method: str, send: Send) -> None:
    """Sends a replay or a refusal. It may have been committed by an operator or by another kind of
    client, so nothing in it is trusted to frame the message."""
    status = kept.status if 200 <= kept.status < 600 else 500 if kept.status else 200
    headers, body = _replayable(to_headers(kept.headers)), b""
    if method != "HEAD":
        headers = [header for header in headers if header[0] != b"content-length"]
        if status not in (204, 304):
            body = kept.body
            headers.append((b"content-length", b"%d" % len(body)))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def adding(headers: Iterable[pb.Header], send: Send) -> Send:
    """A `send` that adds these headers to the response."""

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *to_headers(headers)]}
        await send(message)

    return send_with_headers


def to_headers(headers: Iterable[pb.Header]) -> Headers:
    """Leaves out any that HTTP cannot carry."""
    pairs = ((header.name.encode().lower(), _to_bytes(header.value)) for header in headers)
    return [
        (name, value) for name, value in pairs if NAME.fullmatch(name) and VALUE.fullmatch(value)
    ]


def _to_bytes(value: str) -> bytes:
    try:
        return value.encode("latin-1").strip(b" \t")
    except UnicodeEncodeError:
        return value.encode().strip(b" \t")


def _replayable(headers: Headers) -> Headers:
    lines = (value for name, value in headers if name.lower() == b"connection")
    dropped = NEVER_REPLAYED | {name.strip().lower() for line in lines for name in line.split(b",")}
    return [(name, value) for name, value in headers if name.lower() not in dropped]
