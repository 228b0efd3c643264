"""What the work knows of its attempt, and what it can do with it."""

from asyncio import wrap_future
from concurrent.futures import Future

from . import _background
from ._hold import Hold
from .v1 import ledger_pb2 as pb


class _Attempt:
    def __init__(self, hold: Hold) -> None:
        self._hold = hold

    @property
    def reservation(self) -> pb.Reservation:
        """The attempt's number, fence and record id, with the checkpoint and claims it inherits.

        For an exempt request all are empty, and the number is 0.
        """
        return self._hold.reservation

    @property
    def key_id(self) -> str:
        """Names the key and its endpoint. Unlike the record's id, it outlasts the record."""
        return self._hold.reservation.key_id

    @property
    def is_lost(self) -> bool:
        """Whether another attempt may have the key. Start nothing irreversible while it is true.

        The ledger said so, or the hold ran out before it could be extended, or the attempt ended.
        """
        return self._hold.is_lost()

    def give_back_claims(self) -> None:
        """Has the Commit give the key's claims back: the work failed and created nothing."""
        self._hold.gives_back_claims = True

    def set_cost(self, name: str, amount: int) -> None:
        """States a true cost, which replaces the estimate of that name however the work ends.

        The last amount counts, so work that streams can state its running total.
        """
        if not isinstance(name, str) or not isinstance(amount, int):
            raise TypeError("a cost's name must be a str, and its amount an int")
        if not 0 <= amount < 1 << 64:
            raise ValueError(f"the cost {name} must be from 0 to 2**64 - 1, not {amount}")
        self._hold.true_costs[name] = int(amount)

    def _checkpoint(self, step: int, data: bytes) -> Future[None]:
        return self._hold.ledger.start(self._hold.extend(pb.Checkpoint(step=step, data=data)))

    def _wait_lost(self, seconds: float | None) -> Future[bool]:
        return _background.start(self._hold.wait_lost(seconds))


class Attempt(_Attempt):
    """One attempt at the work, under `Client.once` or `Client.meter`."""

    def checkpoint(self, step: int, data: bytes = b"") -> None:
        """Saves how far the work has come, for an attempt that resumes it. `step` must grow.

        For an exempt request it does nothing.
        """
        self._checkpoint(step, data).result()

    def wait_lost(self, seconds: float | None = None) -> bool:
        """Waits until `is_lost` is true, for at most this long, and returns it."""
        return self._wait_lost(seconds).result()


class AsyncAttempt(_Attempt):
    """One attempt at the work, under `AsyncClient` or the middleware."""

    async def checkpoint(self, step: int, data: bytes = b"") -> None:
        """See `Attempt.checkpoint`."""
        await wrap_future(self._checkpoint(step, data))

    async def wait_lost(self, seconds: float | None = None) -> bool:
        """See `Attempt.wait_lost`."""
        return await wrap_future(self._wait_lost(seconds))
