"""A request as a WSGI server hands it over."""

import io
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from .._http.headers import Headers
from .._http.refusal import Refusal
from .._http.request import AnyRequest, HungUp, escaped
from .._waiting import finish

READ_BYTES = 64 << 10


class Request(AnyRequest):
    """What the middleware's functions are given."""

    def __init__(
        self, environ: WSGIEnvironment, start: StartResponse, max_body_bytes: int, timeout: float
    ) -> None:
        self.environ = environ
        """WSGI's environment, with whatever earlier middleware has put there."""
        path = environ.get("PATH_INFO", "").encode("latin-1").decode(errors="surrogateescape")
        super().__init__(
            method=environ["REQUEST_METHOD"].upper(),
            path=path or "/",
            query=environ.get("QUERY_STRING", ""),
            headers=_headers(environ, start),
            peer=environ.get("REMOTE_ADDR", ""),
            max_body_bytes=max_body_bytes,
        )
        self._timeout = timeout
        self._input = environ["wsgi.input"]
        self._unread = _length(environ)
        self._has_more = self._unread > 0

    def body(self) -> bytes:
        """The whole body, which the application still gets. One over the limit gets 413."""
        return finish(self._body())

    def _raw_path(self) -> str:
        target = self.environ.get("RAW_URI") or self.environ.get("REQUEST_URI")
        return str(target).partition("?")[0] if target else escaped(self.path)

    def _may_be_rerouted(self) -> bool:
        """Flask also routes "//payouts" as "/payouts"."""
        return super()._may_be_rerouted() or self.path.startswith("//")

    async def _read_until(self, is_enough: Callable[[], bool]) -> None:
        give_up = time.monotonic() + self._timeout
        while self._has_more and not is_enough():
            try:
                with self._reading_until(give_up):
                    part = self._input.read(min(self._unread, READ_BYTES))
            except TimeoutError:
                raise Refusal.client_timeout() from None
            except OSError:
                raise HungUp from None
            if not part and self._unread != math.inf:
                raise HungUp
            self._read += part
            self._unread -= len(part)
            self._has_more = bool(part) and self._unread > 0

    @contextmanager
    def _reading_until(self, give_up: float) -> Iterator[None]:
        """WSGI has no timeouts, so a read can be cut short only where the server is gunicorn."""
        if (seconds := give_up - time.monotonic()) <= 0:
            raise TimeoutError
        if not (socket := self.environ.get("gunicorn.socket")):
            yield
            return
        before = socket.gettimeout()
        socket.settimeout(seconds)
        try:
            yield
        finally:
            socket.settimeout(before)

    def _put_body_back(self) -> None:
        """Gives the application what was read here, and then the rest."""
        if not (read := bytes(self._read)):
            return
        if self._has_more:
            self.environ["wsgi.input"] = io.BufferedReader(_Rest(read, self._input, self._unread))
            return
        self.environ["wsgi.input"] = io.BytesIO(read)
        # Django would read nothing of a chunked body, although the key stands for all of it.
        self.environ["CONTENT_LENGTH"] = str(len(read))
        self.environ.pop("HTTP_TRANSFER_ENCODING", None)


class _Rest(io.RawIOBase):
    def __init__(self, read: bytes, rest: Any, unread: float) -> None:
        self._read, self._rest, self._unread = io.BytesIO(read), rest, unread

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._read.readinto(buffer):
            return count
        part = self._rest.read(min(len(buffer), self._unread))
        self._unread -= len(part)
        buffer[: len(part)] = part
        return len(part)


def _length(environ: WSGIEnvironment) -> float:
    """How much of the input may be read. It is infinite where the server marks the end itself."""
    if (length := environ.get("CONTENT_LENGTH", "")).isdecimal():
        return int(length)
    return math.inf if environ.get("wsgi.input_terminated") else 0


def _headers(environ: WSGIEnvironment, start: StartResponse) -> Headers:
    """WSGI joins a header's lines with commas, which hides that they differ.

    Gunicorn still has the lines, so they are taken from there. They count only while they agree
    with the environment, since earlier middleware may have replaced a header.
    """
    sent = defaultdict(list)
    response: Any = getattr(start, "__self__", None)
    if "gunicorn.socket" in environ and hasattr(response, "req"):
        for name, line in response.req.headers:
            sent[name.replace("-", "_")].append(line)

    headers = []
    for key, value in environ.items():
        if key.startswith("HTTP_") or (key in ("CONTENT_TYPE", "CONTENT_LENGTH") and value):
            name = key.removeprefix("HTTP_")
            lines = sent[name]
            # Of several content types, gunicorn passes on the last.
            is_as_sent = lines and value == (lines[-1] if key == name else ",".join(lines))
            name = name.lower().replace("_", "-")
            headers += [(name, line) for line in (lines if is_as_sent else [value])]
    return headers
