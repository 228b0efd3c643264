"""One call, from its Reserve to its answer. The two servers differ only in how they wait."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from .._errors import Abandoned, NoEffect, NotReserved, is_passing
from .._hold import Hold
from .._ledger import log
from .._run import Run
from ..v1 import ledger_pb2 as pb
from ._answers import Answer, Refusal, to_trailers
from ._options import Options
from ._sources import Call


@dataclass
class Exchange(ABC):
    options: Options
    call: Call
    handler: Callable[[Any, Any], Any]

    @abstractmethod
    async def _reserved(self, run: Run) -> pb.ReserveResponse:
        """Waits for the Reserve. Raises if the caller has left by then."""

    @abstractmethod
    async def _handle(self, hold: Hold, answer: Answer) -> object:
        """Runs the handler with a context that writes into the answer, and returns its reply."""

    @abstractmethod
    async def _carry_out(self, hold: Hold, attempt: Coroutine[Any, Any, Answer]) -> Answer:
        """Runs the attempt. If it holds a key, it runs to its end even if the call is cancelled."""

    @abstractmethod
    async def _wait(self, ending: Future[None]) -> None:
        """Gives the ledger some time to hear how the work ended."""

    async def follow(self) -> Answer:
        """Makes the Reserve, and does what its outcome says."""
        self._reply_type = _reply_type(self.call)
        self._added: list[pb.Header] = []
        try:
            answer = await self._follow(await self.options._describe(self.call))
        except Refusal as refusal:
            answer = refusal.answer()
        answer.trailers += to_trailers(self._added)
        return answer

    async def _follow(self, reserve: pb.ReserveRequest) -> Answer:
        run = self.options.client._run(reserve)
        try:
            reply = await self._reserved(run)
        except NotReserved as error:
            return await self._without_ledger(error, reserve)
        except BaseException:
            run.fail()
            raise

        self._added = [*reply.response.headers, *reply.headers]
        if not (hold := run.begin()):
            run.fail()
            if reply.outcome == pb.OUTCOME_REPLAYED:
                return Answer.of_kept(reply.response, self._reply_type)
            raise Refusal.by_ledger(reply)
        if run.gives_up_lost_hold():
            raise Refusal.ledger_unavailable()
        return await self._carry_out(hold, self._attempt(run, hold))

    async def _without_ledger(self, error: NotReserved, reserve: pb.ReserveRequest) -> Answer:
        if error.reason == "BAD_REQUEST":
            raise Refusal.bad_request(error.message)
        log.warning("a Reserve failed: %s", error)
        may_pass = self.call.method in self.options._passing_when_down
        if reserve.key.value or not is_passing(error) or not may_pass:
            raise Refusal.ledger_unavailable()
        holds_nothing = Hold(self.options.client._ledger, pb.ReserveResponse(), None, 0)
        answer, _ = await self._work(holds_nothing)
        return answer

    async def _attempt(self, run: Run, hold: Hold) -> Answer:
        """The ledger is told before the caller, so that a retry finds the attempt ended."""
        try:
            answer, no_effect = await self._work(hold)
            if no_effect or answer.code in self.options.free_codes:
                ending = run.fail(no_effect or NoEffect())
            elif answer.code in self.options.abandon_codes:
                ending = run.fail(Abandoned(f"status {answer.code.name}"))
            elif hold.reservation.token:
                ending = run.succeed(answer.to_keep(self._reply_type))
            else:
                ending = run.succeed(pb.Response())
        except BaseException as error:
            ending = run.fail(error)
            if isinstance(error, Exception):  # A cancellation is not kept waiting.
                await self._wait(ending)
            raise
        await self._wait(ending)
        return answer

    async def _work(self, hold: Hold) -> tuple[Answer, NoEffect | None]:
        answer = Answer(trailers=list(self.call.context.trailing_metadata() or ()))
        try:
            answer.reply = await self._handle(hold, answer)
        except NoEffect as error:
            if answer.code is StatusCode.OK:
                answer.code, answer.message = StatusCode.UNAVAILABLE, "The call had no effect."
            return answer, error
        except Exception as error:
            # To gRPC, a handler that sets a code and then raises has answered with that code.
            if answer.code is StatusCode.OK:
                raise
            if not isinstance(error, grpc.aio.AbortError):
                log.exception("the handler of %s has failed", self.call.method)
        return answer, None


def _reply_type(call: Call) -> type[Message]:
    if not isinstance(call.request, Message):
        raise TypeError(f"{call.method} takes no protobuf message: leave it out with `only`")
    _, service, method = call.method.split("/")
    methods = call.request.DESCRIPTOR.file.pool.FindServiceByName(service).methods_by_name
    return GetMessageClass(methods[method].output_type)
