"""Frees the keys of Reserves whose answers nobody got.

Such a Reserve may still have applied, and its key would then be abandoned although no work ran.
"""

import asyncio
import time
from contextlib import suppress

from ._errors import LedgerError, is_not_final, is_passing_or_locked_out
from ._replicas import Replicas
from .v1 import ledger_pb2 as pb

# What the requests that wait to be withdrawn may add up to, and the least that one counts for.
MAX_BYTES = 64 << 20
MIN_REQUEST_BYTES = 4 << 10

# More at once would overload a ledger that has just come back.
MAX_AT_ONCE = 32

# The seconds that a client which is closing waits for the next withdrawal to end.
DRAIN_PATIENCE = 2


class Withdrawals:
    def __init__(self, replicas: Replicas, resend_for: float) -> None:
        self._replicas = replicas
        self._resend_for = resend_for
        self._room = MAX_BYTES
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, request: pb.ReserveRequest) -> None:
        """The key is freed once the ledger is back, as far as memory allows."""
        size = max(request.ByteSize(), MIN_REQUEST_BYTES)
        if request.key.value and size <= self._room:
            self._room -= size
            task = asyncio.create_task(self._take_turn(request, size))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def drain(self) -> None:
        """Waits for as long as withdrawals keep ending, which they do not in an outage."""
        while self._tasks:
            ended, _ = await asyncio.wait(self._tasks, timeout=DRAIN_PATIENCE)
            if not ended:
                return

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _take_turn(self, request: pb.ReserveRequest, size: int) -> None:
        give_up = time.monotonic() + self._resend_for
        async with self._turns:
            # It fails where the key has no record, and otherwise leaves the hold to lapse.
            with suppress(LedgerError):
                await self._withdraw(request, give_up - time.monotonic())
        self._room += size

    async def _withdraw(self, request: pb.ReserveRequest, seconds: float) -> None:
        call, is_resent = self._replicas.call, is_passing_or_locked_out
        get = pb.GetRequest(key=request.key)
        found, _ = await call(get, pb.GetResponse, seconds, is_resent=is_resent)
        if found.record.state == pb.STATE_COMMITTED:
            return
        # Only the `attempt_id` can win this record back: the call takes nothing over.
        request.wait.FromSeconds(0)
        request.resume = False
        request.cost = 0
        reply, _ = await call(request, pb.ReserveResponse, seconds, is_resent=is_resent)
        if reply.outcome == pb.OUTCOME_ACQUIRED:
            release = pb.ReleaseRequest(token=reply.reservation.token, no_effect=True)
            release.costs.update(dict.fromkeys(request.costs, 0))
            await call(release, pb.ReleaseResponse, seconds, is_resent=is_not_final)
