"""What a response's head says about its attempt."""

import re
from collections.abc import Container, Iterable
from enum import Enum, auto

from .headers import Headers, items
from .responses import NO_EFFECT

# Text such as "307,4xx", or a collection such as `[307, "4xx"]`.
Statuses = str | Container[int] | Iterable[int | str]


class Ending(Enum):
    COMMIT = auto()
    FREE = auto()
    """The application surely did nothing."""
    ABANDON = auto()
    """The work may have happened."""


class Endings:
    def __init__(self, free: Statuses, abandon: Statuses) -> None:
        self._free, self._abandon = _statuses(free), _statuses(abandon)

    def of(self, status: int, headers: Headers) -> Ending:
        if status in self._free or set(items(headers, NO_EFFECT)) == {"true"}:
            return Ending.FREE
        return Ending.ABANDON if status in self._abandon else Ending.COMMIT


def _statuses(given: Statuses) -> Container[int]:
    if isinstance(given, str):
        given = [item.strip() for item in given.split(",") if item.strip()]
    if isinstance(given, Iterable):
        given = {s for item in given for s in (_range(item) if isinstance(item, str) else [item])}
    for status in range(200, 300):
        if status in given:
            raise ValueError(f"{status} must be committed, or a retry would run the work again")
    return given


def _range(item: str) -> range:
    if not re.fullmatch(r"[2-5](xx|[0-9]{2})", item):
        raise ValueError(f"{item!r} is neither a status from 300 to 599 nor 3xx, 4xx or 5xx")
    return range(int(item.replace("xx", "00")), int(item.replace("xx", "99")) + 1)
