"""Text as the options of a middleware or an interceptor give it."""

import hashlib
from collections.abc import Iterable

# The longest scope or attribute that the ledger takes.
MAX_VALUE_BYTES = 512


def fit(value: str) -> str:
    """A scope or an attribute as the gateway gives it: a digest if too long or not UTF-8."""
    if not isinstance(value, str):
        raise TypeError(f"a scope or an attribute must be a str, not {type(value).__name__}")
    raw = value.encode(errors="surrogateescape")
    if len(raw) <= MAX_VALUE_BYTES and raw.decode(errors="replace") == value:
        return value
    return f"sha256:{hashlib.sha256(raw).hexdigest()}"


def listed(given: str | Iterable[str]) -> list[str]:
    """The items of a list, which may be written as one text with commas."""
    items = given.split(",") if isinstance(given, str) else given
    return [item.strip() for item in items if item.strip()]
