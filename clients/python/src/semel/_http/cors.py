"""Lets a page read the answers that the application never sees, and the headers added here."""

import re
from collections.abc import Iterable

from .headers import Headers, values, varying_by, without

ALLOW_ORIGIN = "access-control-allow-origin"
ALLOW_CREDENTIALS = "access-control-allow-credentials"
EXPOSED = ("retry-after", "ratelimit", "ratelimit-policy", "idempotent-replayed")


def is_preflight(method: str, request: Headers) -> bool:
    """Nothing checks a preflight, so a request with a body is never taken for one."""
    names = {name for name, _ in request}
    has_body = "transfer-encoding" in names or values(request, "content-length") not in ([], ["0"])
    is_asking = {"origin", "access-control-request-method"} <= names
    return method == "OPTIONS" and is_asking and not has_body


class Cors:
    def __init__(self, origins: Iterable[str]) -> None:
        self._origins = {origin.lower() for origin in origins}
        for origin in self._origins - {"*"}:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", origin):
                raise ValueError(f"{origin!r} is neither * nor an origin like https://shop.example")

    def exposing(self, request: Headers, more: Iterable[str] = ()) -> Headers:
        """The header to add to any response. The application decides who may read its own."""
        if not self._allowed(request):
            return []
        return [("access-control-expose-headers", ", ".join(dict.fromkeys([*EXPOSED, *more])))]

    def allowing(self, request: Headers, headers: Headers, exposed: Iterable[str]) -> Headers:
        """The headers of a refusal, or of a replay that may have been made for another origin."""
        if not self._origins:
            return headers
        kept = values(headers, ALLOW_ORIGIN)
        if not kept or kept not in (["*"], values(request, "origin")):
            headers = without(headers, {ALLOW_ORIGIN, ALLOW_CREDENTIALS})
            if allowed := self._allowed(request):
                headers.append((ALLOW_ORIGIN, allowed))
                if allowed != "*":
                    headers.append((ALLOW_CREDENTIALS, "true"))
        return varying_by(headers + self.exposing(request, exposed), "Origin")

    def _allowed(self, request: Headers) -> str | None:
        if not (origin := ", ".join(values(request, "origin"))):
            return None
        return origin if origin in self._origins else "*" if "*" in self._origins else None
