"""Runs an acquired request on the application, and tells the ledger how it ended."""

import asyncio
from collections.abc import Container
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from .._errors import NoEffect, NotCommitted
from .._ledger import MAX_RESPONSE_BYTES
from .._run import Run
from ._replay import to_keep
from ._types import App, Message, Receive, Scope, Send

# The seconds that a response waits for its Commit or Release, which then goes on without it.
SETTLE_PATIENCE = 5


@dataclass
class Exchange:
    """Holds the response back until the key is settled, so that the client's next request finds it
    so. Until then the application cannot tell that the client has hung up."""

    run: Run
    receive: Receive
    send: Send
    free_statuses: Container[int]
    abandon_statuses: Container[int]
    _start: Message | None = None
    _body: bytearray = field(default_factory=bytearray)
    _has_received: bool = False
    _settled: asyncio.Event = field(default_factory=asyncio.Event)

    async def serve(self, app: App, asgi: Scope) -> None:
        # These would let the application send a response in ways that cannot be kept.
        extensions = (asgi.get("extensions") or {}).items()
        asgi["extensions"] = {n: v for n, v in extensions if not n.startswith("http.response.")}
        try:
            await app(asgi, self._receive, self._send)
        except Exception as error:
            await self._fail(error)
            raise
        await self._fail(None)

    async def _fail(self, error: Exception | None) -> None:
        if not self._settled.is_set():
            await _wait(self.run.fail(error))

    async def _receive(self) -> Message:
        """The first message is the whole body. All that can follow is a disconnect."""
        if self._has_received:
            await self._settled.wait()
        self._has_received = True
        return await self.receive()

    async def _send(self, message: Message) -> None:
        if self._settled.is_set():
            await self.send(message)
        elif self._start is None:
            self._start = message = {**message, "headers": list(message.get("headers", ()))}
            if message["status"] in self.free_statuses:
                await self._pass_on(self.run.fail(NoEffect()), message)
            elif message["status"] in self.abandon_statuses:
                await self._pass_on(self.run.fail(), message)
        else:
            self._body += message.get("body", b"")
            has_more = message.get("more_body", False)
            if not has_more or len(self._body) > MAX_RESPONSE_BYTES:
                body, self._body = bytes(self._body), bytearray()
                committed = self.run.succeed(to_keep(self._start, None if has_more else body))
                await self._pass_on(committed, self._start, {**message, "body": body})

    async def _pass_on(self, settling: Future[None], *messages: Message) -> None:
        await _wait(settling)
        # A server may raise this for a client that has hung up.
        with suppress(OSError):
            for message in messages:
                await self.send(message)
        self._settled.set()


async def _wait(settling: Future[None]) -> None:
    """A failed Commit is logged, and the client still gets what the application answered."""
    with suppress(TimeoutError, NotCommitted):
        await asyncio.wait_for(asyncio.wrap_future(settling), SETTLE_PATIENCE)
