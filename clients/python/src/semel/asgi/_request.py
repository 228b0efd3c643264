"""Reads a request in one way only, and no more of its body than is needed."""

import hashlib
import re
from urllib.parse import quote

from ..v1 import ledger_pb2 as pb
from ._refusal import Refusal
from ._types import Message, Receive, Scope

MAX_VALUE_BYTES = 512

QUOTED_STRING = re.compile(r'"((?:[^"\\]|\\["\\])*)"')


class HungUp(Exception):
    """The client left before it had sent its body."""


class Request:
    """What the middleware's functions are given."""

    def __init__(self, asgi: Scope, receive: Receive, max_body_bytes: int) -> None:
        self.asgi = asgi
        """ASGI's connection scope, with whatever earlier middleware has put there."""
        self.method: str = asgi["method"]
        self.path = _routed_path(asgi)
        """Decoded, and without the root path: what the application routes by."""
        self._receive = receive
        self._max_body_bytes = max_body_bytes
        self._read = bytearray()
        self._has_more = True
        self._owes_read = False

    def header(self, name: str) -> str | None:
        """A header's value. A request that has different values for it gets 400."""
        value = self._single(name)
        return None if value is None else value.decode(errors="surrogateescape")

    async def body(self) -> bytes:
        """The whole body, which the application still gets. One over the limit gets 413."""
        if (body := await self._whole_body()) is None:
            raise Refusal.body_too_large(self._max_body_bytes)
        return body

    def _values(self, name: str) -> set[bytes]:
        wanted = name.lower().encode()
        return {value for header, value in self.asgi["headers"] if header.lower() == wanted}

    def _single(self, name: str) -> bytes | None:
        if len(values := self._values(name)) > 1:
            message = f"The request has different values for the header {name}."
            raise Refusal(400, "ambiguous_request", message)
        return next(iter(values), None)

    def _key(self, name: str) -> str | None:
        """Bare, or a quoted string. The ledger judges its length and characters."""

        def invalid(problem: str) -> Refusal:
            return Refusal(400, "idempotency_key_invalid", f"The header {name} {problem}.")

        keys = set()
        for value in self._values(name):
            try:
                key = value.decode()
            except UnicodeDecodeError:
                raise invalid("is not UTF-8") from None
            if quoted := QUOTED_STRING.fullmatch(key):
                key = re.sub(r"\\(.)", r"\1", quoted[1])
            elif key.startswith('"'):
                raise invalid("is not one quoted string")
            keys.add(key)
        if len(keys) > 1:
            raise invalid("has two different keys")
        return next(iter(keys), None)

    def _target(self) -> str:
        """The path in the gateway's one spelling, with its query as it came."""
        path = quote(self.path, safe="/!$&'()*+,;=:@", errors="surrogateescape")
        query = self.asgi["query_string"].decode("latin-1")
        return f"{path}?{query}" if query else path

    async def _payload(self) -> pb.Payload | None:
        if (body := await self._whole_body()) is None:
            return None
        content_type = (self._single("content-type") or b"").decode("latin-1")
        return pb.Payload(content_type=content_type, body=body)

    async def _whole_body(self) -> bytes | None:
        while self._has_more and len(self._read) <= self._max_body_bytes:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise HungUp
            self._read += message.get("body", b"")
            self._has_more = message.get("more_body", False)
            self._owes_read = True
        return bytes(self._read) if len(self._read) <= self._max_body_bytes else None

    async def _receive_again(self) -> Message:
        """What was read here, and then the rest."""
        if not self._owes_read:
            return await self._receive()
        body, self._read, self._owes_read = bytes(self._read), bytearray(), False
        return {"type": "http.request", "body": body, "more_body": self._has_more}


def fit(value: str) -> str:
    """A scope or an attribute as the gateway gives it: a digest if too long or not UTF-8."""
    if not isinstance(value, str):
        raise TypeError(f"a scope or an attribute must be a str, not {type(value).__name__}")
    raw = value.encode(errors="surrogateescape")
    if len(raw) <= MAX_VALUE_BYTES and raw.decode(errors="replace") == value:
        return value
    return f"sha256:{hashlib.sha256(raw).hexdigest()}"


def _routed_path(asgi: Scope) -> str:
    """Starlette routes a path alike with and without its root, so both must be one endpoint."""
    path: str = asgi["path"]
    root: str = asgi.get("app_root_path", asgi.get("root_path", ""))
    return path.removeprefix(root) if path.startswith(f"{root}/") else path
