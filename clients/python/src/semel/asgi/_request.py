"""A request as an ASGI server hands it over."""

from collections.abc import Callable

from .._http.refusal import Refusal
from .._http.request import AnyRequest, HungUp, escaped
from ._budget import Room
from ._types import Message, Receive, Scope, decode_headers


class Request(AnyRequest):
    """What the middleware's functions are given."""

    def __init__(
        self, asgi: Scope, receive: Receive, max_body_bytes: int, room: Room, timeout: float
    ) -> None:
        self.asgi = asgi
        """ASGI's connection scope, with whatever earlier middleware has put there."""
        super().__init__(
            method=asgi["method"],
            path=_routed_path(asgi),
            query=asgi["query_string"].decode("latin-1"),
            headers=decode_headers(asgi["headers"]),
            peer=(asgi.get("client") or [""])[0],
            max_body_bytes=max_body_bytes,
        )
        self._receive = receive
        self._room = room
        self._timeout = timeout
        self._owes_read = False

    async def body(self) -> bytes:
        """The whole body, which the application still gets. One over the limit gets 413."""
        return await self._body()

    def _raw_path(self) -> str:
        if raw := self.asgi.get("raw_path"):
            return str(raw.partition(b"?")[0], "latin-1")
        return escaped(self.asgi["path"])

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
