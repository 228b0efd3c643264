"""The context that a handler is given. It holds the answer back until the ledger has it."""

from collections.abc import Iterable
from typing import Any, NoReturn

import grpc

from .._attempt import AsyncAttempt, Attempt
from ._answers import Answer

Pairs = Iterable[tuple[str, str | bytes]]

# Handlers compare the remaining time with a number, or pass it on as a timeout. A day suits both.
UNHURRIED_SECONDS = 86_400.0


class _Context:
    """Whatever is not defined here is the server's own."""

    def __init__(self, context: Any, answer: Answer, attempt: Attempt | AsyncAttempt) -> None:
        self.semel = attempt
        self._context = context
        self._answer = answer
        # The work under a key goes on without its caller.
        self._holds_key = bool(attempt.reservation.token)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def time_remaining(self) -> Any:
        return UNHURRIED_SECONDS if self._holds_key else self._context.time_remaining()

    def is_active(self) -> bool:
        return self._holds_key or self._context.is_active()

    def cancelled(self) -> bool:
        return not self._holds_key and self._context.cancelled()

    def code(self) -> grpc.StatusCode:
        return self._answer.code

    def set_code(self, code: grpc.StatusCode) -> None:
        self._answer.code = code

    def details(self) -> str:
        return self._answer.message

    def set_details(self, details: str | bytes) -> None:
        self._answer.message = details.decode() if isinstance(details, bytes) else details

    def trailing_metadata(self) -> Pairs:
        return tuple(self._answer.trailers)

    def set_trailing_metadata(self, trailing_metadata: Pairs) -> None:
        self._answer.trailers = list(trailing_metadata or ())

    def _abort(self, code: grpc.StatusCode, details: str, trailers: Pairs) -> NoReturn:
        self.set_code(grpc.StatusCode.UNKNOWN if code is grpc.StatusCode.OK else code)
        self.set_details(details or self.details())
        self.set_trailing_metadata(trailers or self.trailing_metadata())
        raise grpc.aio.AbortError


class BlockingContext(_Context):
    def send_initial_metadata(self, initial_metadata: Pairs) -> None:
        self._answer.headers += initial_metadata

    def abort(
        self, code: grpc.StatusCode, details: str = "", trailing_metadata: Pairs = ()
    ) -> NoReturn:
        self._abort(code, details, trailing_metadata)

    def abort_with_status(self, status: Any) -> NoReturn:
        self._abort(status.code, status.details, status.trailing_metadata)


class AsyncContext(_Context):
    async def send_initial_metadata(self, initial_metadata: Pairs) -> None:
        self._answer.headers += initial_metadata

    async def abort(
        self, code: grpc.StatusCode, details: str = "", trailing_metadata: Pairs = ()
    ) -> NoReturn:
        self._abort(code, details, trailing_metadata)

    async def abort_with_status(self, status: Any) -> NoReturn:
        self._abort(status.code, status.details, status.trailing_metadata)
