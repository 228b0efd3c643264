"""Reads a request in one way only, and no more of its body than is needed."""

from collections.abc import Callable
from urllib.parse import quote

from .._http import pointer, sources
from .._http.refusal import Refusal
from ..v1 import ledger_pb2 as pb
from ._budget import Room
from ._types import Message, Receive, Scope, decode_headers

UNESCAPED = "/!$&'()*+,;=:@"


class HungUp(Exception):
    """The client left before it had sent its body."""


class Request:
    """What the middleware's functions are given."""

    def __init__(
        self, asgi: Scope, receive: Receive, max_body_bytes: int, room: Room, timeout: float
    ) -> None:
        self.asgi = asgi
        """ASGI's connection scope, with whatever earlier middleware has put there."""
        self.method: str = asgi["method"]
        self.path = _routed_path(asgi)
        """Decoded, and without the root path: what the application routes by."""
        self._headers = decode_headers(asgi["headers"])
        self._query: str = asgi["query_string"].decode("latin-1")
        self._receive = receive
        self._max_body_bytes = max_body_bytes
        self._room = room
        self._timeout = timeout
        self._read: bytes | bytearray = bytearray()
        self._has_more = True
        self._owes_read = False

    def header(self, name: str) -> str | None:
        """A header's value. A request that has different values for it gets 400."""
        value = sources.header(self._headers, name)
        return None if value is None else value.decode(errors="surrogateescape")

    async def body(self) -> bytes:
        """The whole body, which the application still gets. One over the limit gets 413."""
        if (body := await self._whole_body()) is None:
            raise Refusal.body_too_large(self._max_body_bytes)
        return body

    def _raw_path(self) -> str:
        """As the client wrote it, where the server says."""
        if raw := self.asgi.get("raw_path"):
            return str(raw.partition(b"?")[0], "latin-1")
        return quote(self.asgi["path"], safe=UNESCAPED, errors="surrogateescape")

    def _target(self) -> str:
        """The path in the gateway's one spelling, with its query as it came."""
        path = quote(self.path, safe=UNESCAPED, errors="surrogateescape")
        return f"{path}?{self._query}" if self._query else path

    async def _payload(self) -> pb.Payload | None:
        if (body := await self._whole_body()) is None:
            return None
        content_type = sources.header(self._headers, "content-type") or b""
        return pb.Payload(content_type=content_type.decode("latin-1"), body=body)

    async def _json_body(self) -> bytes:
        """Empty for a body that cannot be JSON, which is left to stream."""

        def is_json() -> bool | None:
            return pointer.may_have_members(bytes(self._read[: pointer.MAX_LEADING_BYTES]))

        await self._read_until(
            lambda: is_json() is not None or len(self._read) >= pointer.MAX_LEADING_BYTES
        )
        return b"" if is_json() is False else await self.body()

    async def _whole_body(self) -> bytes | None:
        await self._read_until(lambda: len(self._read) > self._max_body_bytes)
        if len(self._read) > self._max_body_bytes:
            return None
        self._read = bytes(self._read)
        return self._read

    async def _read_until(self, is_enough: Callable[[], bool]) -> None:
        try:
            async with self._room.transfer(self._timeout) as grow:
                while self._has_more and not is_enough():
                    message = await self._receive()
                    if message["type"] == "http.disconnect":
                        raise HungUp
                    chunk = message.get("body", b"")
                    # The chunk that passes the limit is the last, and is let off its excess.
                    if not grow(max(min(len(chunk), self._max_body_bytes - len(self._read)), 0)):
                        raise Refusal.overloaded()
                    self._read += chunk
                    self._has_more = message.get("more_body", False)
                    self._owes_read = True
        except TimeoutError:
            refusal = Refusal.overloaded() if self._room.is_evicted else Refusal.client_timeout()
            raise refusal from None

    async def _receive_again(self) -> Message:
        """What was read here, and then the rest."""
        if not self._owes_read:
            return await self._receive()
        body, self._read, self._owes_read = bytes(self._read), bytearray(), False
        return {"type": "http.request", "body": body, "more_body": self._has_more}


def _routed_path(asgi: Scope) -> str:
    """Starlette routes a path alike with and without its root, so both must be one endpoint."""
    path: str = asgi["path"]
    root: str = asgi.get("app_root_path", asgi.get("root_path", ""))
    return path.removeprefix(root) if path.startswith(f"{root}/") else path
