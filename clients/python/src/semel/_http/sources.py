"""Where a request's key, scope and attributes come from, as the gateway's flags write it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import parse_qsl

from .._text import fit
from . import pointer
from .address import Network, client_address
from .headers import Headers, header_name, values
from .refusal import Refusal, only

# A Structured Field string has printable ASCII only, and escapes only quotes and backslashes.
QUOTED_STRING = re.compile(r'"((?:[ !#-\[\]-~]|\\["\\])*)"')

KINDS = "header:NAME, cookie:NAME, query:NAME, json:POINTER, length:POINTER, address and const:TEXT"


@dataclass
class Facts:
    """What sources read."""

    headers: Headers
    query: str
    peer: str
    trusted_proxies: Sequence[Network]
    body: bytes

    @cached_property
    def document(self) -> pointer.Document | None:
        document = pointer.parse(self.body)
        if document is not None and _reads_otherwise(self.headers, self.body):
            raise Refusal.ambiguous("Send a JSON body as application/json, in UTF-8.")
        return document


Source = Callable[[Facts], bytes | None]


class Sources:
    """A list, of which the first that is present and not empty wins."""

    def __init__(self, written: str | Iterable[str]) -> None:
        text = written if isinstance(written, str) else ",".join(written)
        parts = [source.strip().partition(":") for source in text.split(",")]
        self._sources = [self._source(kind, argument) for kind, _, argument in parts]
        self.reads_body = any(kind in ("json", "length") for kind, _, _ in parts)

    def find(self, facts: Facts) -> str | None:
        for source in self._sources:
            if value := source(facts):
                return self._as_text(value)
        return None

    def _as_text(self, value: bytes) -> str:
        return fit(value.decode(errors="surrogateescape"))

    def _source(self, kind: str, argument: str) -> Source:
        match kind, bool(argument):
            case "header", True:
                name = header_name(argument)
                return lambda facts: header(facts.headers, name)
            case "cookie", True:
                return lambda facts: _cookie(facts.headers, argument)
            case "query", True:
                return lambda facts: _field(facts.query, argument)
            case "json" | "length", True:
                path = pointer.Pointer(argument)
                read = path.text if kind == "json" else path.length
                return lambda facts: read(facts.document)
            case "const", True:
                return lambda _: argument.encode()
            case "address", False:
                return lambda it: _bytes(client_address(it.peer, it.headers, it.trusted_proxies))
        raise ValueError(f"'{kind}:{argument}' is none of {KINDS}")


class KeySources(Sources):
    """A key is never hashed: the ledger judges its length and characters."""

    def _as_text(self, value: bytes) -> str:
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise Refusal.key_invalid("The key is not UTF-8.") from None

    def _source(self, kind: str, argument: str) -> Source:
        if kind in ("const", "address", "length"):
            raise ValueError(f"{kind} cannot be a key's source: different requests would share it")
        source = super()._source(kind, argument)
        return (lambda facts: _key(facts.headers, argument)) if kind == "header" else source


def header(headers: Headers, name: str) -> bytes | None:
    return _bytes(only(values(headers, name.lower()), f"the header {name}"))


def _reads_otherwise(headers: Headers, json: bytes) -> bool:
    """Whether a parser that obeys the Content-Type could find other values in this JSON.

    As a form, `{"amount":1,"note":"&amount=999&"}` has an amount of 999. In UTF-7, `+AGE-mount`
    is `amount`, and parsers ignore any punctuation in that charset's name.
    """
    letters = re.sub(r"[^a-z0-9]", "", "".join(values(headers, "content-type")).lower())
    return "utf7" in letters or ("xwwwformurlencoded" in letters and b"&" in json)


def _key(headers: Headers, name: str) -> bytes | None:
    """Bare, or a quoted string as the IETF's Idempotency-Key draft has it."""
    keys = set()
    for key in values(headers, name.lower()):
        if quoted := QUOTED_STRING.fullmatch(key):
            key = re.sub(r"\\(.)", r"\1", quoted[1])
        elif key.startswith('"'):
            raise Refusal.key_invalid(f"The header {name} is not one quoted string of ASCII.")
        keys.add(key)
    if len(keys) > 1:
        raise Refusal.key_invalid(f"The header {name} has two different keys.")
    return _bytes(next(iter(keys), None))


def _cookie(headers: Headers, wanted: str) -> bytes | None:
    pairs = (pair.partition("=") for line in values(headers, "cookie") for pair in line.split(";"))
    found = (v.strip(" \t") for name, equals, v in pairs if equals and name.strip(" \t") == wanted)
    return _bytes(only((re.sub(r'^"(.*)"$', r"\1", v) for v in found), f"the cookie {wanted}"))


def _field(query: str, wanted: str) -> bytes | None:
    fields = parse_qsl(query, keep_blank_values=True, encoding="latin-1")
    found = (value for name, value in fields if _bytes(name) == wanted.encode())
    return _bytes(only(found, f"the query field {wanted}"))


def _bytes(value: str | None) -> bytes | None:
    return None if value is None else value.encode("latin-1")
