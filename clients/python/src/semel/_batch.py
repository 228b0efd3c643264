"""Batch, with each item sent again for as long as a call of its own would be."""

import asyncio
import secrets
import time
from concurrent.futures import Future
from contextlib import suppress

from grpc import StatusCode

from ._background import fulfil, promise
from ._errors import CODES, LedgerError, is_not_final, is_passing
from ._ledger import Ledger, copy, fit_to_send
from ._replicas import backoff
from .v1 import ledger_pb2 as pb


class Batch:
    """Gives its reply's future to a `with`, so that a caller who leaves early keeps no key."""

    def __init__(self, ledger: Ledger, request: pb.BatchRequest) -> None:
        self._reply: Future[pb.BatchResponse] = promise()
        self._ledger = ledger
        self._request = copy(request)
        self._is_received: Future[bool] = promise()
        # The numbers of the items that have failed in a way that leaves unknown what they did.
        self._in_doubt: set[int] = set()
        ledger.start(self._run())

    def __enter__(self) -> Future[pb.BatchResponse]:
        return self._reply

    def __exit__(self, error_type: object, *_: object) -> None:
        self._is_received.set_result(error_type is None)

    async def _run(self) -> None:
        # A caller who chose an `attempt_id` can win its reservation back, and may be at work under
        # it by the time of a withdrawal. So only the others are withdrawn.
        ours = {}
        for number, item in enumerate(self._request.items):
            if item.HasField("reserve") and not item.reserve.attempt_id:
                item.reserve.attempt_id = secrets.token_hex(16)
                ours[number] = item.reserve
            if item.commit.HasField("response"):
                fit_to_send(item.commit.response)

        await fulfil(self._reply, self._settle())
        is_received = await asyncio.wrap_future(self._is_received)
        results = None if self._reply.exception() else self._reply.result().items
        for number, reserve in ours.items():
            if results and results[number].HasField("reserve"):
                is_left = not is_received and results[number].reserve.HasField("reservation")
            else:
                is_left = number in self._in_doubt
            if is_left:
                self._ledger.withdrawals.add(copy(reserve))

    async def _settle(self) -> pb.BatchResponse:
        ledger, items = self._ledger, self._request.items
        ends_attempts = any(map(_ends_attempt, items))
        seconds = ledger.commit_for if ends_attempts else ledger.resend_for
        give_up = time.monotonic() + seconds

        def is_resent(error: LedgerError) -> bool:
            if is_passing(error):
                self._in_doubt.update(range(len(items)))
            return is_not_final(error) if ends_attempts else is_passing(error)

        call = ledger.replicas.call
        reply, _ = await call(self._request, pb.BatchResponse, seconds, is_resent=is_resent)

        # The store can fail some items and not others. The answers that came are never dropped.
        for pause in backoff():
            failed = [n for n, result in enumerate(reply.items) if _is_resent(items[n], result)]
            self._in_doubt.update(failed)
            if not failed or time.monotonic() >= give_up:
                break
            await asyncio.sleep(pause)
            rest = pb.BatchRequest(items=[items[n] for n in failed])
            with suppress(LedgerError):
                again, _ = await call(rest, pb.BatchResponse, 0)
                for n, result in zip(failed, again.items, strict=True):
                    reply.items[n].CopyFrom(result)

        # A replay that did not fit beside the others fits a batch of its own.
        for item, result in zip(items, reply.items, strict=True):
            if result.failure.reason == pb.ERROR_REASON_BATCH_FULL:
                with suppress(LedgerError):
                    alone = await ledger.call(pb.BatchRequest(items=[item]), pb.BatchResponse)
                    result.CopyFrom(alone.items[0])
        return reply


def _ends_attempt(item: pb.BatchRequest.Item) -> bool:
    return item.WhichOneof("call") in ("commit", "release")


def _is_resent(item: pb.BatchRequest.Item, result: pb.BatchResponse.Item) -> bool:
    if not result.HasField("failure"):
        return False
    failure = result.failure
    known = pb.ErrorReason.DESCRIPTOR.values_by_number.get(failure.reason)
    reason = known.name.removeprefix("ERROR_REASON_") if known else None
    error = LedgerError(CODES.get(failure.code, StatusCode.UNKNOWN), reason, failure.message)
    return is_not_final(error) if _ends_attempt(item) else is_passing(error)
