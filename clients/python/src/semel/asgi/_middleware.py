"""The middleware's options, and each request's way to its Reserve."""

import asyncio
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from ipaddress import ip_network
from typing import Any

from .._client import AsyncClient
from .._http.ambiguity import check_method, check_path
from .._http.cors import Cors, is_preflight
from .._http.costs import Estimates
from .._http.endings import Endings, Statuses
from .._http.refusal import ErrorFormat, Refusal, Wording
from .._http.sources import KeySources, Sources
from ..receipts._receipts import AnyReceipts
from ..v1 import ledger_pb2 as pb
from ._budget import Budget, Room
from ._describe import ask, describe
from ._exchange import Exchange
from ._request import HungUp, Request
from ._settings import Around, FromRequest, Settings
from ._types import App, Message, Receive, Scope, Send

KEY_HEADER = "Idempotency-Key"

SourcesByName = Mapping[str, str | Iterable[str]]


@dataclass(eq=False)
class SemelMiddleware:
    """Makes one Reserve for each HTTP request, and follows its outcome.

    The options have the names and defaults of the gateway's flags, and take the same text. Times
    are in seconds. The application finds its `AsyncAttempt` in `request.state.semel`.
    """

    app: App
    _: KW_ONLY
    client: AsyncClient
    scope: str | Iterable[str] | FromRequest[str | None]
    """Whose key it is: sources or a function. A request for which this is empty gets 401."""
    attributes: SourcesByName | FromRequest[Mapping[str, str | None]] = lambda _: {}
    """What limits and ceilings count by or test: sources by name, or a function."""
    costs: SourcesByName | FromRequest[Mapping[str, int | None]] | None = None
    """The estimates for limits with a named cost: sources by name, or a function."""
    only: FromRequest[bool] = lambda _: True
    """Which requests to protect. The ledger hears nothing of the others."""
    namespace: str = "default"
    key: str | Iterable[str] | None = None
    """The key's sources, such as "json:/id", in place of `key_header`."""
    key_header: str = KEY_HEADER
    trusted_proxies: str | Iterable[str] = ()
    """The networks whose X-Forwarded-For the source `address` believes."""
    allow_ambiguous_paths: bool = False
    free_statuses: Statuses = (307, 308, 401, 403, 408, 425, 429)
    abandon_statuses: Statuses = range(500, 600)
    pass_when_down: str | Container[str] = ()
    """The methods that pass, without a key and without limits, while the ledger is down."""
    cors_origins: str | Iterable[str] = ()
    """The origins, or "*", whose pages may read refusals and replays."""
    error_format: ErrorFormat = "envelope"
    problem_type: str = "about:blank"
    retry_header: str | None = None
    """A header that says, on the middleware's own refusals, whether a retry can help."""
    max_body_bytes: int = 10 << 20
    max_buffered_bytes: int | None = None
    """The most memory for bodies: 256 MiB, or twice `max_body_bytes` if that is more."""
    client_timeout: float = 75
    """How long a client may take to send a buffered body, or to read a replay."""
    drain_timeout: float = 75
    """How long a shutdown waits for requests whose clients have gone, and for their Commits."""
    around: Around = lambda _attempt, handle, _request: handle()
    """Runs around the application in each attempt, as a transaction would.

    `handle` returns the response that is to be committed, and raises for any other. What this
    function returns is committed and sent.
    """
    receipts: AnyReceipts[Any] | None = None
    """Runs each attempt in a transaction, `request.state.transaction`, that writes a receipt."""
    _tasks: set[asyncio.Task[None]] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.client, AsyncClient):
            raise TypeError("the client must be an AsyncClient")
        if self.receipts and not self.receipts._can_hand_over:
            raise TypeError("Django's transactions belong to one thread: call `once` in the view")
        if self.key is not None and self.key_header != KEY_HEADER:
            raise ValueError("give key or key_header, not both")
        if not self.client_timeout > 0:
            raise ValueError("client_timeout must be above 0 seconds")
        least = max(2 * self.max_body_bytes, 4 << 20)
        budget = self.max_buffered_bytes
        if (budget := max(256 << 20, least) if budget is None else budget) < least:
            raise ValueError(f"max_buffered_bytes must be at least {least}")

        attributes, costs, methods = self.attributes, self.costs, self.pass_when_down
        if isinstance(methods, Iterable):
            methods = [method.upper() for method in _listed(methods)]
        self._settings = Settings(
            client=self.client,
            namespace=self.namespace,
            key=KeySources(f"header:{self.key_header}" if self.key is None else self.key),
            scope=self.scope if callable(self.scope) else Sources(self.scope),
            attributes=attributes if callable(attributes) else _by_name(attributes),
            costs=Estimates(costs) if isinstance(costs, Mapping) else costs,
            trusted_proxies=[ip_network(it, strict=False) for it in _listed(self.trusted_proxies)],
            allow_ambiguous_paths=self.allow_ambiguous_paths,
            endings=Endings(self.free_statuses, self.abandon_statuses),
            pass_when_down=methods,
            cors=Cors(_listed(self.cors_origins)),
            wording=Wording(self.error_format, self.problem_type, self.retry_header),
            max_body_bytes=self.max_body_bytes,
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
            reserve = await self._describe(request)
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

    async def _describe(self, request: Request) -> pb.ReserveRequest | None:
        """None for a request that the ledger hears nothing of."""
        # Older versions of Starlette route "/payouts\n" as "/payouts", and `only` would miss that.
        if not request.path.endswith("\n") and not await ask(self.only, request):
            return None
        check_method(request.method, request._headers, request._query, self.allow_ambiguous_paths)
        check_path(request._raw_path(), self.allow_ambiguous_paths)
        if is_preflight(request.method, request._headers):
            return None
        return await describe(self._settings, request)

    async def _drain_on_shutdown(self, receive: Receive) -> Message:
        message = await receive()
        if message["type"] == "lifespan.shutdown":
            with suppress(TimeoutError):
                async with asyncio.timeout(self.drain_timeout):
                    if self._tasks:
                        await asyncio.wait(self._tasks)
                    await self.client._drain()
        return message


def _by_name(attributes: SourcesByName) -> dict[str, Sources]:
    return {name: Sources(sources) for name, sources in attributes.items()}


def _listed(given: str | Iterable[str]) -> list[str]:
    items = given.split(",") if isinstance(given, str) else given
    return [item.strip() for item in items if item.strip()]
