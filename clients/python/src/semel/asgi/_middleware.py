"""The middleware's own options, and each request's way to its Reserve."""

import asyncio
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .._client import AsyncClient
from .._http.describe import describe
from .._http.options import Options
from .._http.refusal import Refusal
from .._http.request import HungUp
from ..receipts._receipts import AnyReceipts
from ._budget import Budget, Room
from ._exchange import Exchange
from ._request import Request
from ._settings import Around, Settings
from ._types import App, Message, Receive, Scope, Send


@dataclass(eq=False)
class SemelMiddleware(Options[Request]):
    """Makes one Reserve for each HTTP request, and follows its outcome.

    The options have the names and defaults of the gateway's flags, and take the same text. Times
    are in seconds. The application finds its `AsyncAttempt` in `request.state.semel`.
    """

    app: App
    _: KW_ONLY
    client: AsyncClient
    max_buffered_bytes: int | None = None
    """The most memory for bodies: 256 MiB, or twice `max_body_bytes` if that is more."""
    around: Around = lambda _attempt, handle, _request: handle()
    """Runs around the application in each attempt, as a transaction would.

    `handle` returns the response that is to be committed, and raises for any other. What this
    function returns is committed and sent.
    """
    receipts: AnyReceipts[Any] | None = None
    """Runs each attempt in a transaction, `request.state.transaction`, that writes a receipt."""
    _tasks: set[asyncio.Task[None]] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.client, AsyncClient):
            raise TypeError("the client must be an AsyncClient")
        if self.receipts and not self.receipts._can_hand_over:
            raise TypeError("Django's transactions belong to one thread: call `once` in the view")
        least = max(2 * self.max_body_bytes, 4 << 20)
        budget = self.max_buffered_bytes
        if (budget := max(256 << 20, least) if budget is None else budget) < least:
            raise ValueError(f"max_buffered_bytes must be at least {least}")

        self._settings = Settings(
            client=self.client,
            rules=self._rules,
            client_timeout=self.client_timeout,
            around=self.around,
            receipts=self.receipts,
            client_budget=Budget(budget // 2),
            response_budget=Budget(budget // 2),
        )

    async def __call__(self, asgi: Scope, receive: Receive, send: Send) -> None:
        if asgi["type"] == "lifespan":
            return await self.app(asgi, lambda: self._drain_on_shutdown(receive), send)
        if asgi["type"] != "http":
            return await self.app(asgi, receive, send)

        room = Room(self._settings.client_budget)
        request = Request(asgi, receive, self.max_body_bytes, room, self.client_timeout)
        exchange = Exchange(self._settings, self.app, request, send)
        try:
            reserve = await describe(self._rules, request)
        except BaseException as error:
            room.give_back()
            if isinstance(error, Refusal):
                await exchange.refuse(error)
            elif not isinstance(error, HungUp):
                raise
            return

        if reserve is None:
            await exchange.pass_on([])
        elif not reserve.key.value:
            await exchange.follow(reserve)
        else:
            # Some servers cancel a request whose client has hung up.
            task = asyncio.create_task(exchange.follow(reserve))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            await asyncio.shield(task)

    async def _drain_on_shutdown(self, receive: Receive) -> Message:
        message = await receive()
        if message["type"] == "lifespan.shutdown":
            with suppress(TimeoutError):
                async with asyncio.timeout(self.drain_timeout):
                    if self._tasks:
                        await asyncio.wait(self._tasks)
                    await self.client._drain()
        return message
