"""The interceptor for `grpc.aio.server`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import grpc

from .._attempt import AsyncAttempt, Attempt
from .._client import AsyncClient
from .._hold import Hold
from .._run import Run
from .._waiting import await_ending
from ..v1 import ledger_pb2 as pb
from ._answers import Answer
from ._context import AsyncContext, BlockingContext
from ._exchange import Exchange
from ._options import Options
from ._sources import Call

# A loop keeps only weak references to its tasks.
_attempts: set[asyncio.Task[Answer]] = set()


@dataclass(eq=False, kw_only=True)
class AsyncSemelInterceptor(Options, grpc.aio.ServerInterceptor):
    """`SemelInterceptor` for asyncio. The functions among its options may be async, except `only`.

    A handler finds its `AsyncAttempt` in `context.semel`. One that is not async runs on the
    loop's default executor, and finds an `Attempt`.
    """

    client: AsyncClient

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method
        if not (handler and handler.unary_unary and self._protects(method)):
            return handler

        async def serve(request: Any, context: Any) -> object:
            exchange = _Exchange(self, Call(method, request, context), handler.unary_unary)
            answer = await exchange.follow()
            if answer.headers:
                await context.send_initial_metadata(tuple(answer.headers))
            context.set_trailing_metadata(tuple(answer.trailers))
            if answer.code is not grpc.StatusCode.OK:
                await context.abort(answer.code, answer.message)
            return answer.reply

        return grpc.unary_unary_rpc_method_handler(
            serve, handler.request_deserializer, handler.response_serializer
        )


class _Exchange(Exchange):
    async def _reserved(self, run: Run) -> pb.ReserveResponse:
        return await asyncio.wrap_future(run.reserved)

    async def _handle(self, hold: Hold, answer: Answer) -> object:
        request, context = self.call.request, self.call.context
        if inspect.iscoroutinefunction(self.handler):
            return await self.handler(request, AsyncContext(context, answer, AsyncAttempt(hold)))
        blocking = BlockingContext(context, answer, Attempt(hold))
        return await asyncio.to_thread(self.handler, request, blocking)

    async def _carry_out(self, hold: Hold, attempt: Coroutine[Any, Any, Answer]) -> Answer:
        """A handler on a thread cannot be cancelled, so its Settle must wait for it too."""
        if not hold.reservation.token and inspect.iscoroutinefunction(self.handler):
            return await attempt
        task = asyncio.create_task(attempt)
        _attempts.add(task)
        task.add_done_callback(_attempts.discard)
        return await asyncio.shield(task)

    async def _wait(self, ending: Future[None]) -> None:
        await await_ending(ending)
