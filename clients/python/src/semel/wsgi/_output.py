"""Runs the application, and takes its response part by part."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from .._attempt import Attempt
from .._errors import Abandoned, NoEffect
from .._http.costs import true_costs
from .._http.endings import Ending, Endings
from .._http.headers import Headers, values
from .._http.responses import to_keep
from .._ledger import MAX_RESPONSE_BYTES
from ..v1 import ledger_pb2 as pb


class Output:
    """Call `start` or `produce`, send the head and the `parts`, and always `close`."""

    def __init__(self, app: WSGIApplication, environ: WSGIEnvironment, attempt: Attempt) -> None:
        self._app, self._environ, self._attempt = app, environ, attempt
        self.status_line = ""
        self.written_headers: Headers = []
        self.ending: pb.Response | Exception | None = None
        """What `produce` returned or raised, if the application has a response to deliver."""
        self.has_ended = False
        self._headers: Headers = []
        self._iterable: Iterable[bytes] | None = None
        self._held: deque[bytes] = deque()
        self._size = 0
        self._is_head_final = False

    def start(self) -> None:
        """Runs the application until it has given its response's head."""
        if self._iterable is not None:
            raise RuntimeError("the application cannot run twice for one request")
        self._iterable = self._app(self._environ, self._start_response)
        self._rest = iter(self._iterable)
        while not self.status_line:
            if self.has_ended:
                raise RuntimeError("the application returned without a response")
            self._take_part()

    def produce(self, endings: Endings) -> pb.Response:
        """The response to commit. Raises for any other, and if the application broke off."""
        self.start()
        # Until its first byte, the application may still replace the head by an error's.
        while not self.has_ended and not self._size and self._kind(endings) is Ending.COMMIT:
            self._take_part()
        self._is_head_final = True
        status = self._status()
        if (kind := self._kind(endings)) is not Ending.COMMIT:
            self.ending = NoEffect() if kind is Ending.FREE else Abandoned(f"status {status}")
            raise self.ending
        while not self.has_ended and self._size <= MAX_RESPONSE_BYTES:
            self._take_part()
        body = b"".join(self._held) if self._size <= MAX_RESPONSE_BYTES else None
        self.ending = to_keep(status, self._headers, body)
        return self.ending

    def parts(self, before_end: Callable[[], None]) -> Iterator[bytes]:
        """The body. `before_end` is called before the client can tell that it has all of it."""
        self._is_head_final = True
        lengths = [int(it) for it in values(self._headers, "content-length") if it.isdecimal()]
        while not self.has_ended:
            is_complete = lengths and self._size >= lengths[0]
            while self._held and not is_complete:
                yield self._held.popleft()
            self._take_part()
        before_end()
        yield from self._held

    def close(self) -> None:
        if close := getattr(self._iterable, "close", None):
            close()

    def _status(self) -> int:
        return int(self.status_line[:3])

    def _kind(self, endings: Endings) -> Ending:
        return endings.of(self._status(), self._headers)

    def _take_part(self) -> None:
        try:
            self._hold(next(self._rest))
        except StopIteration:
            self.has_ended = True

    def _hold(self, part: bytes) -> None:
        self._held.append(part)
        self._size += len(part)

    def _start_response(
        self, status: str, headers: Headers, exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if self._is_head_final or self._size:
            raise exc_info[1] if exc_info else RuntimeError("the response has already begun")
        self.status_line, self.written_headers = status, list(headers)
        self._headers = [(name.lower(), value) for name, value in headers]
        for name, amount in true_costs(self._headers).items():
            self._attempt.set_cost(name, amount)
        return self._hold
