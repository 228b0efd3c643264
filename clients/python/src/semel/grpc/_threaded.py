"""The interceptor for `grpc.server`."""

from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import grpc

from .._attempt import Attempt
from .._client import Client
from .._hold import Hold
from .._run import Run
from .._waiting import finish, wait_for_ending
from ..v1 import ledger_pb2 as pb
from ._answers import Answer
from ._context import BlockingContext
from ._exchange import Exchange
from ._options import Options
from ._sources import Call


@dataclass(eq=False, kw_only=True)
class SemelInterceptor(Options, grpc.ServerInterceptor):
    """Makes one Reserve for each unary call, and follows its outcome.

    A handler finds its `Attempt` in `context.semel`.
    """

    client: Client

    def intercept_service(
        self, continuation: Callable[[Any], Any], handler_call_details: Any
    ) -> Any:
        handler, method = continuation(handler_call_details), handler_call_details.method
        if not (handler and handler.unary_unary and self._protects(method)):
            return handler

        def serve(request: Any, context: Any) -> object:
            exchange = _Exchange(self, Call(method, request, context), handler.unary_unary)
            answer = finish(exchange.follow())
            if answer.headers:
                context.send_initial_metadata(tuple(answer.headers))
            context.set_trailing_metadata(tuple(answer.trailers))
            if answer.code is not grpc.StatusCode.OK:
                context.abort(answer.code, answer.message)
            return answer.reply

        return grpc.unary_unary_rpc_method_handler(
            serve, handler.request_deserializer, handler.response_serializer
        )


class _Exchange(Exchange):
    async def _reserved(self, run: Run) -> pb.ReserveResponse:
        reply = run.reserved.result()
        if not self.call.context.is_active():
            self.call.context.abort(grpc.StatusCode.CANCELLED, "The caller has left.")
        return reply

    async def _handle(self, hold: Hold, answer: Answer) -> object:
        context = BlockingContext(self.call.context, answer, Attempt(hold))
        return self.handler(self.call.request, context)

    async def _carry_out(self, hold: Hold, attempt: Coroutine[Any, Any, Answer]) -> Answer:
        return await attempt

    async def _wait(self, ending: Future[None]) -> None:
        wait_for_ending(ending)
