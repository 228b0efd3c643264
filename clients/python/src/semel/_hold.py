"""Keeps a key, or the places of work without a key, held until the work has ended."""

import asyncio
import math
import time
from contextlib import suppress

from google.protobuf.duration_pb2 import Duration
from grpc import StatusCode

from ._errors import LedgerError
from ._ledger import Ledger, log
from .v1 import ledger_pb2 as pb

MIN_EXTEND_INTERVAL = 0.1


class Hold:
    """Without a reservation or a place it holds nothing, and cannot be lost before it ends."""

    def __init__(
        self, ledger: Ledger, reply: pb.ReserveResponse, length: Duration | None, sent: float
    ) -> None:
        self.ledger = ledger
        self.reservation = reply.reservation
        self.ticket = reply.ticket
        # Whether work without a key has a place under a limit on concurrency.
        self.has_place = reply.HasField("hold")
        self.true_costs: dict[str, int] = {}
        self.gives_back_claims = False
        # Set while the work has surely not begun, so that nothing has changed or been spent.
        self.has_no_effect = False
        # The record that this attempt resumes, as it was before.
        self.resumed = reply.record
        # If this is set, a Release gives it as the reason, whatever the error was.
        self.release_reason: str | None = None
        self._length = length
        self._ended = asyncio.Event()
        self._extending = None
        # Until when the key is surely held, by this process's monotonic clock.
        self._until = math.inf
        if self.reservation.token or self.has_place:
            self._until = _end_of(reply.hold if self.has_place else self.reservation.hold, sent)
            self._extending = asyncio.create_task(self._keep_extending())

    def is_lost(self) -> bool:
        return self._ended.is_set() or self._until <= time.monotonic()

    async def wait_lost(self, seconds: float | None) -> bool:
        give_up = math.inf if seconds is None else time.monotonic() + seconds
        while not self.is_lost() and time.monotonic() < give_up:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._until, give_up) - time.monotonic()):
                    await self._ended.wait()
        return self.is_lost()

    async def extend(self, checkpoint: pb.Checkpoint | None = None) -> None:
        if token := self.reservation.token:
            request = pb.ExtendRequest(token=token, hold=self._length, checkpoint=checkpoint)
        elif self.has_place and checkpoint is None:
            request = pb.ExtendRequest(ticket=self.ticket, hold=self._length)
        else:
            return
        try:
            reply, sent = await self.ledger.replicas.call(
                request, pb.ExtendResponse, self.ledger.resend_for
            )
        except LedgerError as error:
            if error.code == StatusCode.FAILED_PRECONDITION:
                self.end()
            raise
        self._until = max(self._until, _end_of(reply.hold, sent))

    def end(self) -> None:
        self._ended.set()
        if self._extending:
            self._extending.cancel()

    async def _keep_extending(self) -> None:
        """Extends with two thirds of the hold left, and after a lapse, which an Extend can undo."""
        while True:
            await asyncio.sleep(max((self._until - time.monotonic()) / 3, MIN_EXTEND_INTERVAL))
            try:
                await self.extend()
            except LedgerError as error:
                if self._ended.is_set():
                    return
                log.warning("a hold could not be extended: %s", error)
                await asyncio.sleep(1)


def _end_of(hold: Duration, sent: float) -> float:
    return sent + hold.ToTimedelta().total_seconds()
