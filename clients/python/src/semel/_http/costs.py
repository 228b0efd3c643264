"""Costs as HTTP carries them: estimates in a request, and true costs in a response."""

import re
from collections.abc import Iterable, Mapping

from .._ledger import log
from .headers import Headers, values
from .refusal import Refusal
from .responses import COST
from .sources import Facts, Sources

NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
# Every language's integers hold this many digits exactly.
AMOUNT = re.compile(r"[0-9]{1,15}")
MAX_NAMES = 16


class Estimates:
    """The sources of each named cost."""

    def __init__(self, written: Mapping[str, str | Iterable[str]]) -> None:
        for name in written:
            if not NAME.fullmatch(name):
                raise ValueError(f"{name!r} is no cost's name: use up to 64 of A-Z a-z 0-9 _ . -")
        self._sources = {name: Sources(sources) for name, sources in written.items()}
        self.reads_body = any(sources.reads_body for sources in self._sources.values())

    def find(self, facts: Facts) -> dict[str, str | None]:
        return {name: sources.find(facts) for name, sources in self._sources.items()}


def to_estimates(found: Mapping[str, str | int | None]) -> dict[str, int]:
    """The `costs` of a Reserve. An estimate that is no whole number gets 400."""
    written = {name: str(value) for name, value in found.items() if value is not None}
    for name, text in written.items():
        if not AMOUNT.fullmatch(text):
            message = f"The estimate of {name} must be a whole number of at most 15 digits."
            raise Refusal(400, "bad_request", message)
    return {name: int(text) for name, text in written.items()}


def true_costs(headers: Headers) -> dict[str, int]:
    """What a response's Semel-Cost says. A malformed item leaves its estimate standing."""
    costs: dict[str, int] = {}
    items = (item.strip(" \t") for line in values(headers, COST) for item in line.split(","))
    for item in filter(None, items):
        name, _, amount = item.partition("=")
        has_room = name in costs or len(costs) < MAX_NAMES
        if has_room and NAME.fullmatch(name) and AMOUNT.fullmatch(amount):
            costs[name] = int(amount)
        else:
            log.warning("an item of Semel-Cost is ignored: %.100r", item)
    return costs
