"""One request, from its head to the ledger's outcome and on to an answer."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Container, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeVar

from .._attempt import AsyncAttempt
from .._client import AsyncClient
from .._errors import NoEffect, NotReserved, is_passing
from .._ledger import log
from .._run import Run
from ..v1 import ledger_pb2 as pb
from ._exchange import Exchange
from ._refusal import ErrorFormat, Refusal
from ._replay import adding, send_kept
from ._request import HungUp, Request, fit
from ._types import App, Message, Receive, Scope, Send

T = TypeVar("T")
FromRequest = Callable[[Request], T | Awaitable[T]]

# Stands in for the key of a body that is over the limit. No policy accepts it, so the request
# passes only on an exempt route, where no key is looked at; sending no key would also let it pass
# where keys are optional.
UNACCEPTABLE_KEY = "body\x01too large"

# The seconds that a shutdown waits for requests whose clients have gone, and for their Commits.
DRAIN_TIMEOUT = 75


@dataclass(eq=False)
class SemelMiddleware:
    """Makes one Reserve for each HTTP request, and follows its outcome.

    The application finds its `AsyncAttempt` in `request.state.semel`.
    """

    app: App
    _: KW_ONLY
    client: AsyncClient
    scope: FromRequest[str | None]
    """Whose key it is. A request for which this is empty gets 401."""
    attributes: FromRequest[Mapping[str, str | None]] = lambda _: {}
    """What limits and ceilings count by or test."""
    only: FromRequest[bool] = lambda _: True
    """Which requests to protect. The ledger hears nothing of the others."""
    namespace: str = "default"
    key_header: str = "Idempotency-Key"
    free_statuses: Container[int] = (401, 403, 408, 425, 429, 503)
    abandon_statuses: Container[int] = range(500, 600)
    pass_when_down: Container[str] = ()
    """The methods that pass, without a key and without limits, while the ledger is down."""
    error_format: ErrorFormat = "envelope"
    max_body_bytes: int = 10 << 20
    _tasks: set[asyncio.Task[None]] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.client, AsyncClient):
            raise TypeError("the client must be an AsyncClient")
        for status in range(200, 300):
            if status in self.free_statuses or status in self.abandon_statuses:
                raise ValueError(f"{status} must be committed, or a retry would run the work again")

    async def __call__(self, asgi: Scope, receive: Receive, send: Send) -> None:
        if asgi["type"] == "lifespan":
            return await self.app(asgi, lambda: self._drain_on_shutdown(receive), send)
        if asgi["type"] != "http":
            return await self.app(asgi, receive, send)
        request = Request(asgi, receive, self.max_body_bytes)
        if not request._values(self.key_header):
            return await self._answer(request, send)

        # Some servers cancel a request whose client has hung up.
        task = asyncio.create_task(self._answer(request, send))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        await asyncio.shield(task)

    async def _drain_on_shutdown(self, receive: Receive) -> Message:
        message = await receive()
        if message["type"] == "lifespan.shutdown":
            with suppress(TimeoutError):
                async with asyncio.timeout(DRAIN_TIMEOUT):
                    if self._tasks:
                        await asyncio.wait(self._tasks)
                    await self.client._drain()
        return message

    async def _answer(self, request: Request, send: Send) -> None:
        with suppress(HungUp):
            try:
                if not await _ask(self.only, request):
                    return await self.app(request.asgi, request._receive_again, send)
                reserve = await self._describe(request)
                run = self.client._run(reserve)
                try:
                    await self._follow(run, reserve.key.value, request, send)
                finally:
                    run.fail()
            except Refusal as refusal:
                await send_kept(refusal.response(self.error_format), request.method, send)

    async def _describe(self, request: Request) -> pb.ReserveRequest:
        if not (scope := await _ask(self.scope, request)):
            raise Refusal(401, "unauthenticated", "The request has no credential.")
        attributes = await _ask(self.attributes, request)
        value, payload = request._key(self.key_header), None
        if value is not None and (payload := await request._payload()) is None:
            value = UNACCEPTABLE_KEY
        key = pb.Key(
            namespace=self.namespace,
            scope=fit(scope),
            value=value,
            method=request.method,
            path=request._target(),
        )
        present = {name: fit(value) for name, value in attributes.items() if value}
        return pb.ReserveRequest(key=key, payload=payload, attributes=present)

    async def _follow(self, run: Run, key: str, request: Request, send: Send) -> None:
        asgi, receive = request.asgi, request._receive_again
        try:
            reply = await asyncio.wrap_future(run.reserved)
        except NotReserved as error:
            # Such as a path that is too long, or an attribute that the request lacks.
            if error.reason == "BAD_REQUEST":
                raise Refusal(400, "bad_request", error.message) from None
            log.warning("a Reserve failed: %s", error)
            if key or not is_passing(error) or request.method not in self.pass_when_down:
                raise Refusal.ledger_unavailable() from None
            return await self.app(asgi, receive, send)

        if not (hold := run.begin()):
            if key == UNACCEPTABLE_KEY and not reply.refusal.rule:
                raise Refusal.body_too_large(self.max_body_bytes)
            return await send_kept(reply.response, request.method, send)
        if hold.is_lost():
            run.fail(NoEffect())
            raise Refusal.ledger_unavailable()

        asgi.setdefault("state", {})["semel"] = AsyncAttempt(hold)
        send = adding(reply.headers, send)
        if reply.outcome == pb.OUTCOME_EXEMPT:
            return await self.app(asgi, receive, send)
        exchange = Exchange(run, receive, send, self.free_statuses, self.abandon_statuses)
        await exchange.serve(self.app, asgi)


async def _ask(function: FromRequest[T], request: Request) -> T:
    result = function(request)
    return await result if inspect.isawaitable(result) else result
