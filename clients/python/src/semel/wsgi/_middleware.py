"""The middleware's own options, and each request's way to its Reserve."""

import atexit
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from .. import _background
from .._client import Client
from .._http.describe import describe
from .._http.options import Options
from .._http.refusal import Refusal
from .._http.request import HungUp
from .._waiting import finish
from ..receipts._receipts import BlockingReceipts
from ._exchange import Around, Exchange
from ._request import Request


@dataclass(eq=False)
class SemelMiddleware(Options[Request]):
    """Makes one Reserve for each request, and follows its outcome.

    The options have the names and defaults of the gateway's flags, and take the same text. Times
    are in seconds. The application finds its `Attempt` in `environ["semel.attempt"]`.
    """

    app: WSGIApplication
    _: KW_ONLY
    client: Client
    around: Around = lambda _attempt, handle, _request: handle()
    """Runs around the application in each attempt, as a transaction would.

    `handle` returns the response that is to be committed, and raises for any other. What this
    function returns is committed and sent.
    """
    receipts: BlockingReceipts[Any] | None = None
    """Runs each attempt in a transaction, `environ["semel.transaction"]`, that writes a receipt."""
    _drains_at_exit: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.client, Client):
            raise TypeError("the client must be a Client, not an AsyncClient")
        if self.receipts and not isinstance(self.receipts, BlockingReceipts):
            raise TypeError("the receipts must be Receipts, not AsyncReceipts")

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ, start_response, self.max_body_bytes, self.client_timeout)
        receipts = self.receipts
        exchange = Exchange(self._rules, self.app, self.around, receipts, request, start_response)
        try:
            reserve = finish(describe(self._rules, request))
        except Refusal as refusal:
            return exchange.refuse(refusal)
        except HungUp:
            return exchange.refuse(Refusal(400, "bad_request", "The request's body is cut short."))
        if reserve is None:
            return exchange.pass_on([])

        # WSGI has no event for a shutdown. A process that only forks workers has nothing to drain.
        if not self._drains_at_exit:
            self._drains_at_exit = True
            atexit.register(self._drain)
        run = self.client._run(receipts._resuming(reserve) if receipts else reserve)
        return exchange.follow(run, reserve.key.value)

    def _drain(self) -> None:
        with suppress(TimeoutError):
            _background.start(self.client._ledger.drain()).result(self.drain_timeout)
