"""Runs the application with its response held back, so that the key can be settled first."""

import asyncio
import traceback
from contextlib import suppress

from .._errors import Abandoned, NoEffect
from .._http.endings import Ending, Endings
from .._http.headers import Headers, values
from .._http.responses import to_keep
from .._ledger import MAX_RESPONSE_BYTES
from ..v1 import ledger_pb2 as pb
from ._budget import Room
from ._types import App, Message, Receive, Scope, Send, decode_headers

# Starlette's `@app.middleware("http")` ends a stream that has failed as if it were whole, and
# raises only afterwards. So a response that has ended waits this many seconds for the application
# to return. Only background tasks make it wait that long.
RETURN_PATIENCE_WITH_LENGTH = 0.05
RETURN_PATIENCE_WITHOUT_LENGTH = 1.0
# The wait is cut into parts, so that even a busy event loop takes enough turns in it.
RETURN_PATIENCE_PARTS = 25


class Capture:
    """Call `produce`, settle the key, then call `deliver` or `discard`.

    Until then the client sees nothing, and the application cannot tell that it has hung up.
    """

    def __init__(self, receive: Receive, endings: Endings, room: Room, has_receipt: bool) -> None:
        self._outer_receive = receive
        self._outer_send: Send
        self._endings, self._room = endings, room
        self._has_receipt = has_receipt
        self.ending: pb.Response | Exception | None = None
        """What `produce` returned or raised, if the application has a response to deliver."""
        self._app: asyncio.Future[None] | None = None
        self._start: Message | None = None
        self._headers: Headers = []
        self._kind = Ending.ABANDON
        self._body = bytearray()
        self._has_ended = self._has_received = False
        # Set when nothing more is held: the response has ended, or it will not be kept.
        self._is_decided = asyncio.Event()
        self._is_delivered = asyncio.Event()

    async def produce(self, app: App, asgi: Scope) -> pb.Response:
        """The response to commit. Raises for any other, and if the application broke off."""
        if self._app:
            raise RuntimeError("the application cannot run twice for one request")
        # These would let the application send a response in ways that cannot be kept.
        extensions = (asgi.get("extensions") or {}).items()
        asgi["extensions"] = {n: v for n, v in extensions if not n.startswith("http.response.")}
        running = self._app = asyncio.ensure_future(app(asgi, self._receive, self._send))
        running.add_done_callback(lambda _: self._is_decided.set())
        try:
            await self._is_decided.wait()
            if self._has_ended:
                await self._await_return(running)
        except asyncio.CancelledError:
            running.cancel()
            raise
        finally:
            self._room.give_back()

        if self._start is None or self._has_broken_off(running):
            await running
            raise RuntimeError("the application returned before it had ended its response")
        status = self._start["status"]
        if self._kind is not Ending.COMMIT:
            self.ending = NoEffect() if self._kind is Ending.FREE else Abandoned(f"status {status}")
            raise self.ending
        is_kept = self._has_ended and len(self._body) <= MAX_RESPONSE_BYTES
        self.ending = to_keep(status, self._headers, bytes(self._body) if is_kept else None)
        return self.ending

    @property
    def is_streaming_on(self) -> bool:
        """Whether the response is to be committed, but is too large to keep and has not ended."""
        return self._kind is Ending.COMMIT and not self._has_ended

    def discard(self) -> None:
        """Stops the application, and its background tasks: its response will not be sent."""
        if self._app:
            self._app.cancel()

    async def deliver(self, send: Send) -> None:
        """Sends what was held back, lets the rest through, and waits for the application."""
        assert self._app and self._start
        self._outer_send = send
        # A server may raise this for a client that has hung up.
        with suppress(OSError):
            await self._outer_send(self._start)
            if self._body or self._has_ended:
                body, self._body = bytes(self._body), bytearray()
                message = {"type": "http.response.body", "body": body}
                await self._outer_send({**message, "more_body": not self._has_ended})
        self._is_delivered.set()
        await self._app

    async def _await_return(self, running: asyncio.Future[None]) -> None:
        has_length = values(self._headers, "content-length")
        patience = RETURN_PATIENCE_WITH_LENGTH if has_length else RETURN_PATIENCE_WITHOUT_LENGTH
        for _ in range(RETURN_PATIENCE_PARTS):
            if not running.done():
                await asyncio.wait([running], timeout=patience / RETURN_PATIENCE_PARTS)

    def _has_broken_off(self, running: asyncio.Future[None]) -> bool:
        if not running.done() or self._kind is not Ending.COMMIT:
            return False
        if not self._has_ended:
            return True
        if running.cancelled() or not (error := running.exception()):
            return False
        frames = traceback.walk_tb(error.__traceback__)
        modules = {frame.f_globals.get("__name__") for frame, _ in frames}
        # A background task starts only after a whole response, so its failure changes nothing.
        if "starlette.background" in modules:
            return False
        # A receipt's transaction may be half done even if the response is whole.
        return self._has_receipt or "starlette.middleware.base" in modules

    async def _receive(self) -> Message:
        """The first message is the whole body. All that can follow is a disconnect."""
        if self._has_received:
            await self._is_delivered.wait()
        self._has_received = True
        return await self._outer_receive()

    async def _send(self, message: Message) -> None:
        if self._is_decided.is_set():
            await self._is_delivered.wait()
            await self._outer_send(message)
        elif self._start is None:
            self._start = {**message, "headers": list(message.get("headers", ()))}
            self._headers = decode_headers(self._start["headers"])
            self._kind = self._endings.of(message["status"], self._headers)
            if self._kind is not Ending.COMMIT:
                self._is_decided.set()
        else:
            self._body += (chunk := message.get("body", b""))
            self._has_ended = not message.get("more_body", False)
            is_full = len(self._body) > MAX_RESPONSE_BYTES
            if self._has_ended or is_full or not self._room.grow(len(chunk), self._is_decided.set):
                self._is_decided.set()
