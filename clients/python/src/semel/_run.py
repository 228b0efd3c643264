"""One request from its Reserve or Admit to its last call, with the work left to the caller."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from ._background import fulfil, promise
from ._errors import Abandoned, LedgerError, NoEffect, NotCommitted
from ._hold import Hold
from ._ledger import Ledger, copy, fit_to_send, log
from .v1 import ledger_pb2 as pb


@dataclass(frozen=True)
class Answer:
    """What `once` or `meter` came to."""

    outcome: pb.Outcome
    """OUTCOME_ACQUIRED or OUTCOME_EXEMPT when the work ran in this call."""
    response: pb.Response
    """What to send the end user, whatever the outcome, complete with the RateLimit headers."""
    refusal: pb.Refusal | None
    """Why the request was turned away, if it was."""
    usage: Sequence[pb.Usage]
    """Where the limits and quotas that apply now stand."""


class Run:
    """Wait for `reserved`, do the work if `begin` allows it, and always `succeed` or `fail`.

    Those two return a future for the ledger's having been told. The first of them counts.
    """

    def __init__(self, ledger: Ledger, request: pb.ReserveRequest | pb.AdmitRequest) -> None:
        self.reserved: Future[pb.ReserveResponse] = promise()
        self._ledger = ledger
        self._has_begun = False
        self._estimated = list(request.costs)
        self._costs: dict[str, int] = {}
        self._ending: Future[pb.Response | pb.ReleaseRequest] = promise()
        self._settled = ledger.start(self._run(copy(request)))

    def begin(self) -> Hold | None:
        self._has_begun = self.reserved.result().outcome in (pb.OUTCOME_ACQUIRED, pb.OUTCOME_EXEMPT)
        return self._hold if self._has_begun else None

    def gives_up_lost_hold(self) -> bool:
        """Frees the key if its hold ran out before the work could begin."""
        if is_lost := self._hold.is_lost():
            log.warning("a hold ran out before its Reserve was answered")
            self._hold.has_no_effect = True
            self.fail()
        return is_lost

    def succeed(self, response: pb.Response) -> Future[None]:
        return self._end(copy(require_response(response)))

    def fail(self, error: BaseException | None = None) -> Future[None]:
        no_effect = not self._has_begun or self._hold.has_no_effect
        if isinstance(error, NoEffect) and not error._is_spent:
            no_effect = error._is_spent = True
        return self._end(pb.ReleaseRequest(no_effect=no_effect, reason=_reason(error)))

    @property
    def ending(self) -> pb.Response | pb.ReleaseRequest:
        """What the ledger is told, once `succeed` or `fail` has been called."""
        return self._ending.result()

    def answer(self, response: pb.Response) -> Answer:
        reply, response = self.reserved.result(), copy(response)
        response.headers.extend(reply.headers)
        refusal = reply.refusal if reply.HasField("refusal") else None
        return Answer(reply.outcome, response, refusal, tuple(reply.usage))

    def _end(self, ending: pb.Response | pb.ReleaseRequest) -> Future[None]:
        if not self._ending.done():
            self._costs = self._true_costs()
            self._ending.set_result(ending)
        return self._settled

    def _true_costs(self) -> dict[str, int]:
        if not self._has_begun or self._hold.has_no_effect:
            return dict.fromkeys(self._estimated, 0)
        return dict(self._hold.true_costs)

    async def _run(self, request: pb.ReserveRequest | pb.AdmitRequest) -> None:
        await fulfil(self.reserved, self._reserve(request))
        if self.reserved.exception():
            return
        try:
            ending = await asyncio.wrap_future(self._ending)
            if not self._hold.reservation.token:
                await self._settle()
            elif isinstance(ending, pb.Response):
                await self._commit(ending)
            else:
                await self._release(ending)
        finally:
            self._hold.end()

    async def _reserve(self, request: pb.ReserveRequest | pb.AdmitRequest) -> pb.ReserveResponse:
        if isinstance(request, pb.AdmitRequest):
            reply, sent = await self._ledger.admit(request)
        else:
            reply, sent = await self._ledger.reserve(request)
        length = request.hold if request.HasField("hold") else None
        self._hold = Hold(self._ledger, reply, length, sent)
        return reply

    async def _commit(self, response: pb.Response) -> None:
        """Tried even after a lapse: the ledger accepts it unless the key was taken over."""
        reservation = self._hold.reservation
        request = pb.CommitRequest(
            token=reservation.token,
            response=response,
            give_back_claims=self._hold.gives_back_claims,
            costs=self._costs,
        )
        fit_to_send(request.response)
        try:
            await self._ledger.finish(request, pb.CommitResponse)
        except LedgerError as error:
            # The caller may have gone, and would then never hear of it.
            log.error("the work of record %s is not committed: %s", reservation.record_id, error)
            not_committed = NotCommitted(*error.args)
            not_committed.response = response
            raise not_committed from None

    async def _release(self, request: pb.ReleaseRequest) -> None:
        reservation = self._hold.reservation
        request.token = reservation.token
        request.costs.update(self._costs)
        if self._hold.release_reason is not None:
            request.reason = self._hold.release_reason
        if not request.no_effect:
            log.warning("record %s is abandoned: %s", reservation.record_id, request.reason)
        try:
            await self._ledger.finish(request, pb.ReleaseResponse)
        except LedgerError as error:
            # The hold lapses, which abandons the attempt.
            log.warning("record %s could not be released: %s", reservation.record_id, error)

    async def _settle(self) -> None:
        hold = self._hold
        if not hold.ticket or not (hold.has_place or self._costs):
            return
        request = pb.SettleRequest(ticket=hold.ticket, costs=self._costs)
        try:
            await self._ledger.finish(request, pb.SettleResponse)
        except LedgerError as error:
            # The estimates stand, and the place lapses with the hold.
            log.warning("work without a key could not be settled: %s", error)


def require_response(result: object) -> pb.Response:
    if not isinstance(result, pb.Response):
        raise TypeError(f"the work must return a Response, not {type(result).__name__}")
    return result


def _reason(error: BaseException | None) -> str:
    """What operators read in the record. An exception's own text could hold a secret."""
    if error is None or isinstance(error, asyncio.CancelledError):
        return "cancelled"
    if isinstance(error, Abandoned):
        return str(error)
    return "timeout" if isinstance(error, TimeoutError) else type(error).__name__
