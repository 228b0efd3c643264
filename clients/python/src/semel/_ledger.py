"""The ledger's calls, each with its rule for sending it again. They run in the background."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from google.protobuf.message import Message
from grpc import StatusCode

from . import _background
from ._errors import LedgerError, NotReserved, is_passing, is_passing_or_locked_out
from ._replicas import Replicas, Reply, backoff
from .v1 import ledger_pb2 as pb

T = TypeVar("T")

log = logging.getLogger("semel")

# No policy keeps a larger response, or sets a longer wait.
MAX_RESPONSE_BYTES = 1 << 20
MAX_WAIT = 60.0

# A 4 MiB Reserve has this much room beside its other fields. The gateway uses the same.
MAX_SENT_BODY_BYTES = (4 << 20) - (128 << 10)

# What the requests that wait to be withdrawn may add up to, and the least that one counts for.
WITHDRAWAL_BYTES = 16 << 20
MIN_WITHDRAWAL_BYTES = 16 << 10


class Ledger:
    def __init__(self, replicas: Replicas, resend_for: float, commit_for: float) -> None:
        self.replicas = replicas
        self.resend_for = resend_for
        self.commit_for = commit_for
        self._under_way: set[asyncio.Event] = set()
        self._withdrawals: dict[asyncio.Task[None], int] = {}

    def start(self, job: Awaitable[T]) -> Future[T]:
        """Runs a job that `close` waits for. Any thread may call this."""

        async def track() -> T:
            done = asyncio.Event()
            self._under_way.add(done)
            try:
                return await job
            finally:
                self._under_way.remove(done)
                done.set()

        return _background.start(track())

    async def drain(self) -> None:
        """Waits for the jobs that are under way now."""
        for done in list(self._under_way):
            await done.wait()

    async def close(self) -> None:
        while self._under_way:
            await self.drain()
        for withdrawal in self._withdrawals:
            withdrawal.cancel()
        self.replicas.close()

    async def call(self, request: Message, reply: type[Reply]) -> Reply:
        return (await self.replicas.call(request, reply, self.resend_for))[0]

    async def finish(self, request: Message, reply: type[Reply]) -> Reply:
        """For a call whose loss would leave a key abandoned."""
        answer, _ = await self.replicas.call(
            request, reply, self.commit_for, is_resent=is_passing_or_locked_out
        )
        return answer

    async def reserve(self, request: pb.ReserveRequest) -> tuple[pb.ReserveResponse, float]:
        request.attempt_id = secrets.token_hex(16)
        if len(body := request.payload.body) > MAX_SENT_BODY_BYTES:
            request.payload.digest = hashlib.sha256(body).digest()
        wait = min(max(request.wait.seconds + 1, 0), MAX_WAIT)
        try:
            return await self.replicas.call(
                request,
                pb.ReserveResponse,
                self.resend_for,
                wait if request.HasField("wait") else MAX_WAIT,
            )
        except LedgerError as error:
            if is_passing(error) and request.key.value:
                self._withdraw_later(request)
            raise NotReserved(*error.args) from None

    async def batch(self, request: pb.BatchRequest) -> pb.BatchResponse:
        resend_for, send = self.resend_for, self.call
        for item in request.items:
            if item.HasField("reserve") and not item.reserve.attempt_id:
                item.reserve.attempt_id = secrets.token_hex(16)
            if item.commit.HasField("response"):
                fit_to_send(item.commit.response)
            if item.HasField("commit") or item.HasField("release"):
                resend_for, send = self.commit_for, self.finish
        give_up = time.monotonic() + resend_for
        reply = await send(request, pb.BatchResponse)

        # The store can fail some items and not others. The answers that came are never dropped.
        for pause in backoff():
            failed = [n for n, result in enumerate(reply.items) if _is_unavailable(result)]
            if not failed or time.monotonic() >= give_up:
                break
            await asyncio.sleep(pause)
            rest = pb.BatchRequest(items=[request.items[n] for n in failed])
            with suppress(LedgerError):
                again, _ = await self.replicas.call(rest, pb.BatchResponse, 0)
                for n, result in zip(failed, again.items, strict=True):
                    reply.items[n].CopyFrom(result)
        return reply

    def _withdraw_later(self, request: pb.ReserveRequest) -> None:
        """A Reserve that failed may still have applied, and its key would then be abandoned
        although no work ran. This frees such a key once the ledger is back, as memory allows."""
        size = max(request.ByteSize(), MIN_WITHDRAWAL_BYTES)
        if sum(self._withdrawals.values()) + size <= WITHDRAWAL_BYTES:
            withdrawal = asyncio.create_task(self._withdraw(request))
            self._withdrawals[withdrawal] = size
            withdrawal.add_done_callback(self._withdrawals.pop)

    async def _withdraw(self, request: pb.ReserveRequest) -> None:
        try:
            found = await self.finish(pb.GetRequest(key=request.key), pb.GetResponse)
            if found.record.state == pb.STATE_COMMITTED:
                return
            # Only the `attempt_id` can win this record back: the call takes nothing over.
            request.wait.FromSeconds(0)
            request.resume = False
            request.cost = 0
            reply = await self.finish(request, pb.ReserveResponse)
            if reply.outcome == pb.OUTCOME_ACQUIRED:
                release = pb.ReleaseRequest(token=reply.reservation.token, no_effect=True)
                await self.finish(release, pb.ReleaseResponse)
        except LedgerError as error:
            if error.code != StatusCode.NOT_FOUND:
                log.debug("a failed Reserve could not be withdrawn: %s", error)


def fit_to_send(response: pb.Response) -> None:
    """Drops what the ledger would not keep, and what could make a Commit too large to accept."""
    if len(response.body) > MAX_RESPONSE_BYTES:
        response.body, response.body_omitted = b"", True
    if response.ByteSize() > 3 * MAX_RESPONSE_BYTES:
        response.CopyFrom(pb.Response(status=response.status, body_omitted=True))


def copy(message: Reply) -> Reply:
    """The caller's message may change, or be shared, while the background still needs it."""
    duplicate = type(message)()
    duplicate.CopyFrom(message)
    return duplicate


def _is_unavailable(result: pb.BatchResponse.Item) -> bool:
    return result.failure.reason in (pb.ERROR_REASON_STORE_UNAVAILABLE, pb.ERROR_REASON_OVERLOADED)
