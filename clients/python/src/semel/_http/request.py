"""Reads a request in one way only, and no more of its body than is needed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from urllib.parse import quote

from ..v1 import ledger_pb2 as pb
from . import pointer, sources
from .headers import Headers, values
from .refusal import Refusal

UNESCAPED = "/!$&'()*+,;=:@"


class HungUp(Exception):
    """The client left before it had sent its body."""


class AnyRequest(ABC):
    def __init__(
        self, method: str, path: str, query: str, headers: Headers, peer: str, max_body_bytes: int
    ) -> None:
        self.method = method
        self.path = path
        """Decoded, and without the application's root: what the application routes by."""
        self._query = query
        self._headers = headers
        self._peer = peer
        self._max_body_bytes = max_body_bytes
        self._read: bytes | bytearray = bytearray()
        self._has_more = True

    def header(self, name: str) -> str | None:
        """A header's value. A request that has different values for it gets 400."""
        value = sources.header(self._headers, name)
        return None if value is None else value.decode(errors="surrogateescape")

    @abstractmethod
    def _raw_path(self) -> str:
        """As the client wrote it, where the server says."""

    @abstractmethod
    async def _read_until(self, is_enough: Callable[[], bool]) -> None:
        """Adds to what was read, until that is enough or the body has ended."""

    def _may_be_rerouted(self) -> bool:
        """Some frameworks route "/payouts\\n" as "/payouts", and `only` would miss that."""
        return self.path.endswith("\n")

    async def _body(self) -> bytes:
        if (body := await self._whole_body()) is None:
            raise Refusal.body_too_large(self._max_body_bytes)
        return body

    def _target(self) -> str:
        """The path in the gateway's one spelling, with its query as it came."""
        path = escaped(self.path)
        return f"{path}?{self._query}" if self._query else path

    async def _payload(self) -> pb.Payload | None:
        if (body := await self._whole_body()) is None:
            return None
        content_type = sources.header(self._headers, "content-type") or b""
        return pb.Payload(content_type=content_type.decode("latin-1"), body=body)

    async def _json_body(self) -> bytes:
        """Empty for a body that cannot be JSON, which is left to stream."""

        def is_json() -> bool | None:
            return pointer.may_have_members(bytes(self._read[: pointer.MAX_LEADING_BYTES]))

        await self._read_until(
            lambda: is_json() is not None or len(self._read) >= pointer.MAX_LEADING_BYTES
        )
        return b"" if is_json() is False else await self._body()

    async def _whole_body(self) -> bytes | None:
        await self._read_until(lambda: len(self._read) > self._max_body_bytes)
        if len(self._read) > self._max_body_bytes:
            return None
        lengths = values(self._headers, "content-length")
        if not self._read and any(length.strip("0") for length in lengths):
            # Different requests would all look alike, and get each other's responses.
            raise RuntimeError("earlier middleware has read the body: put Semel's before it")
        self._read = bytes(self._read)
        return self._read


def escaped(path: str) -> str:
    return quote(path, safe=UNESCAPED, errors="surrogateescape")
