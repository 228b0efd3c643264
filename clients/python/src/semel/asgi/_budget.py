"""Memory for bodies, which all requests share and which a stalled one cannot keep."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager


class Budget:
    def __init__(self, size: int) -> None:
        self.size = self.free = size
        # The rooms of bodies that are still on their way, the longest idle first.
        self.unfinished: OrderedDict[Room, Callable[[], None]] = OrderedDict()


class Room:
    """One body's part of a budget. It follows the bytes as they come, not as they are announced."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._size = 0
        self.is_evicted = False

    def grow(self, more: int, on_eviction: Callable[[], None]) -> bool:
        """Evicts the longest idle bodies if it must. Until `finish`, this one may be evicted."""
        budget = self._budget
        if not more or self.is_evicted:
            return not self.is_evicted
        self.finish()
        while budget.free < more and budget.unfinished:
            idle, tell = budget.unfinished.popitem(last=False)
            idle.is_evicted = True
            idle.give_back()
            tell()
        if budget.free < more:
            return False
        budget.free -= more
        self._size += more
        budget.unfinished[self] = on_eviction
        return True

    def touch(self) -> None:
        """Notes that the body has moved on without growing."""
        if self in self._budget.unfinished:
            self._budget.unfinished.move_to_end(self)

    def finish(self) -> None:
        self._budget.unfinished.pop(self, None)

    def give_back(self) -> None:
        self.finish()
        self._budget.free += self._size
        self._size = 0

    @asynccontextmanager
    async def transfer(self, seconds: float) -> AsyncIterator[Callable[[int], bool]]:
        """Yields a way to grow. Raises TimeoutError after the seconds, or on an eviction."""
        async with asyncio.timeout(seconds) as timeout:

            def stop() -> None:
                if not timeout.expired():
                    timeout.reschedule(0)

            try:
                yield lambda more: self.grow(more, stop)
            finally:
                self.finish()
