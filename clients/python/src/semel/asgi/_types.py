"""ASGI's types, spelled as Starlette spells them."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from .._http.headers import Headers

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


def decode_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.lower().decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def encode_headers(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
