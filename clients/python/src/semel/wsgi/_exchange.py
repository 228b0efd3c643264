"""One request, from its Reserve to an answer."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from http.client import responses
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication

from .._attempt import Attempt
from .._http.codings import MAX_DECODED_BYTES
from .._http.headers import Headers
from .._http.options import Rules
from .._http.outcomes import Outcomes
from .._http.refusal import Refusal
from .._http.responses import FOR_SEMEL, Response
from .._run import Run, require_response
from .._waiting import finish, wait_for_ending
from ..receipts._receipts import BlockingReceipts
from ..v1 import ledger_pb2 as pb
from ._output import Output
from ._request import Request

Handle = Callable[[], pb.Response]
Around = Callable[[Attempt, Handle, Request], pb.Response]


@dataclass(eq=False)
class Body:
    """The server calls `close` when it has sent the parts, or has given up on them."""

    parts: Iterable[bytes]
    on_close: ExitStack

    def __iter__(self) -> Iterator[bytes]:
        yield from self.parts

    def close(self) -> None:
        self.on_close.close()


@dataclass
class Exchange:
    rules: Rules
    app: WSGIApplication
    around: Around
    receipts: BlockingReceipts[Any] | None
    request: Request
    start_response: StartResponse

    def __post_init__(self) -> None:
        self._outcomes = Outcomes(self.rules, self.request, MAX_DECODED_BYTES)
        self._on_close = ExitStack()

    def follow(self, run: Run, key: str) -> Iterable[bytes]:
        """Does what the Reserve's outcome says."""
        with self._on_close:
            self._on_close.callback(run.fail)
            try:
                parts = self._follow(run, key)
            except Refusal as refusal:
                parts = self.refuse(refusal)
            # The server would close these parts itself, had it been given them.
            if close := getattr(parts, "close", None):
                self._on_close.callback(close)
            body = Body(parts, self._on_close.pop_all())
        # A test client may drop a response unclosed, and closing our client would wait for it.
        weakref.finalize(body, run.fail)
        return body

    def pass_on(self, added: Headers) -> Iterable[bytes]:
        """Runs the application for a request that the ledger has not counted."""
        self.request._put_body_back()
        return self.app(self.request.environ, partial(self._start, added))

    def refuse(self, refusal: Refusal) -> Iterable[bytes]:
        return self._send_whole(self._outcomes.refusal(refusal))

    def _follow(self, run: Run, key: str) -> Iterable[bytes]:
        work = self._outcomes.follow(run, key)
        if isinstance(work, Response):
            return self._send_whole(work)
        if not work.hold:
            return self.pass_on(work.added)

        self.request._put_body_back()
        attempt = self.request.environ["semel.attempt"] = Attempt(work.hold)
        output = Output(self.app, self.request.environ, attempt)
        if work.hold.reservation.token:
            return self._attempt(run, attempt, output, work.added)
        return self._exempt(run, output, work.added)

    def _exempt(self, run: Run, output: Output, added: Headers) -> Iterable[bytes]:
        self._on_close.callback(output.close)
        output.start()
        return self._deliver(output, added, lambda: wait_for_ending(run.succeed(pb.Response())))

    def _attempt(
        self, run: Run, attempt: Attempt, output: Output, added: Headers
    ) -> Iterable[bytes]:
        """The ledger is told before the client, so that a retry finds the attempt ended."""
        closing = self._on_close.enter_context(ExitStack())
        self._on_close.callback(output.close)
        handle = partial(output.produce, self.rules.endings)
        try:
            kept = require_response(self._work(attempt, handle))
        except Exception as error:
            wait_for_ending(run.fail(error))
            if error is not output.ending:
                raise
            return self._deliver(output, added)

        if kept is output.ending and not output.has_ended and self.rules.costs is not None:
            # A stream states its cost last, so its Commit waits for the stream to end in any way.
            closing.callback(run.succeed, kept)
            return self._deliver(output, added, lambda: wait_for_ending(run.succeed(kept)))
        wait_for_ending(run.succeed(kept))
        if kept is output.ending:
            return self._deliver(output, added)
        return self._send_whole(self._outcomes.replay(run.answer(kept).response))

    def _work(self, attempt: Attempt, handle: Handle) -> pb.Response:
        around = partial(self.around, attempt, handle, self.request)
        if not (receipts := self.receipts):
            return around()

        async def in_transaction(transaction: object) -> pb.Response:
            self.request.environ["semel.transaction"] = transaction
            return around()

        with receipts._around_request():
            return finish(receipts._attempt(attempt._hold, in_transaction))

    def _deliver(
        self, output: Output, added: Headers, before_end: Callable[[], None] = lambda: None
    ) -> Iterable[bytes]:
        self._start(added, output.status_line, output.written_headers)
        return output.parts(before_end)

    def _start(self, added: Headers, status: str, headers: Headers, exc_info: Any = None) -> Any:
        own = [(name, value) for name, value in headers if name.lower() not in FOR_SEMEL]
        return self.start_response(status, own + added, exc_info)

    def _send_whole(self, response: Response) -> Iterable[bytes]:
        status, headers, body = response
        self.start_response(f"{status} {responses.get(status, 'Unknown')}", headers)
        return [body]
