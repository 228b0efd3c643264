"""Finds one value in a JSON body, as it was written: an amount never passes through a float."""

import json
import re
from codecs import BOM_UTF8
from contextlib import suppress
from typing import NamedTuple

from .refusal import Refusal

# A body that is still blank after this much is taken for JSON.
MAX_LEADING_BYTES = 1024

BLANKS = " \t\r\n"
ABSENT = object()


class Document(NamedTuple):
    value: object
    """An object is a tuple of pairs, and a number is its text."""
    has_more: bool
    """Whether other text follows the value."""


def may_have_members(start: bytes) -> bool | None:
    """Whether a body that starts so can hold anything to point at, or None until that shows.

    Content-Type is not asked, as many applications parse a body whatever it says.
    """
    if BOM_UTF8.startswith(start):
        return None
    first = start.removeprefix(BOM_UTF8).lstrip()[:1]
    return first in b"{[" if first else None


def parse(body: bytes) -> Document | None:
    """The JSON value with which the body starts, or None if it starts with none."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    decoder = json.JSONDecoder(
        object_pairs_hook=tuple, parse_int=str, parse_float=str, parse_constant=refuse
    )
    text = body.decode("utf-8-sig", errors="surrogateescape").strip(BLANKS)
    try:
        value, end = decoder.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return Document(value, has_more=end < len(text))


class Pointer:
    """An RFC 6901 pointer, into what `parse` returns."""

    def __init__(self, pointer: str) -> None:
        if not pointer.startswith("/"):
            raise ValueError(f"a JSON pointer starts with a slash: /{pointer}")
        self._steps = [s.replace("~1", "/").replace("~0", "~") for s in pointer.split("/")[1:]]

    def text(self, document: Document | None) -> bytes | None:
        """A string's content, or a number's or boolean's text."""
        value = self._find(document)
        if isinstance(value, bool):
            return json.dumps(value).encode()
        with suppress(UnicodeEncodeError):
            return value.encode() if isinstance(value, str) else None
        return None

    def length(self, document: Document | None) -> bytes | None:
        value = self._find(document)
        return b"%d" % len(value) if isinstance(value, list) else None

    def _find(self, document: Document | None) -> object:
        if document is None:
            return ABSENT
        value = document.value
        for step in self._steps:
            if isinstance(value, tuple):
                value = _member(value, step)
            elif isinstance(value, list) and re.fullmatch("[0-9]+", step):
                value = value[int(step)] if int(step) < len(value) else ABSENT
            else:
                return ABSENT
        # Such a body is not valid JSON, but some parsers would find the value in it all the same.
        if value is not ABSENT and document.has_more:
            raise Refusal.ambiguous("Send nothing after the body's JSON value.")
        return value


def _member(members: tuple[tuple[str, object], ...], wanted: str) -> object:
    """Parsers disagree on which of two members counts, and some also ignore letter case."""
    folded = wanted.lower().upper()
    found = [(name, value) for name, value in members if name.lower().upper() == folded]
    if [name for name, _ in found] not in ([], [wanted]):
        raise Refusal.ambiguous(f"Send the JSON member {wanted} once, in that letter case.")
    return found[0][1] if found else ABSENT
