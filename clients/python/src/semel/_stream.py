"""Carries a busy client's calls to one replica on `Ledger.Stream`.

No call waits for a stream to open. While there is no open stream, calls are unary.
"""

import asyncio
import itertools
import math
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import grpc
from google.protobuf.message import Message

from ._errors import CODES
from .v1.ledger_pb2 import StreamRequest, StreamResponse

# A stream takes two threads, so it opens only once a second has seen this many calls.
BUSY_CALLS = 16
# A stream closes after so many seconds without a call.
IDLE = 1.0
# For how many seconds calls stay unary after a stream failed to open, as on version 0.1.0.
REFUSED_PAUSE = 5.0
# A larger request would hold up the calls behind it, so it is sent as a unary call.
MAX_STREAMED_BYTES = 16 << 10
# A message takes no more calls once it has this many, which keeps it far below 4 MiB.
FULL_MESSAGE = 64

# The field of `StreamRequest.Call` for each type of request that a stream can carry.
FIELDS = {
    field.message_type: field.name
    for field in StreamRequest.Call.DESCRIPTOR.oneofs_by_name["request"].fields
}


class CallFailed(Exception):
    """A call's gRPC status. `details` is an encoded google.rpc.Status."""

    def __init__(self, code: grpc.StatusCode, message: str, details: bytes = b"") -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details


class Streams:
    """Decides when one replica has a stream."""

    def __init__(self, channel: grpc.Channel, authorization: Mapping[str, str]) -> None:
        self._channel, self._authorization = channel, authorization
        self._stream: Stream | None = None
        self._opened_at = self._counted_since = -math.inf
        self._calls = 0

    def for_request(self, request: Message) -> "Stream | None":
        """The open stream, if there is one and it can carry this request."""
        if request.DESCRIPTOR not in FIELDS or request.ByteSize() > MAX_STREAMED_BYTES:
            return None
        if self._stream and not self._stream.is_closed:
            return self._stream if self._stream.has_opened else None
        now = time.monotonic()
        if now > self._counted_since + 1:
            self._counted_since, self._calls = now, 0
        self._calls += 1
        was_refused = self._stream and not self._stream.has_opened
        if self._calls >= BUSY_CALLS and not (
            was_refused and now < self._opened_at + REFUSED_PAUSE
        ):
            self._stream = Stream(self._channel, self._authorization)
            self._opened_at, self._calls = now, 0
        return None


class Stream:
    """One call of `Ledger.Stream`. Only `_read` runs off the event loop."""

    def __init__(self, channel: grpc.Channel, authorization: Mapping[str, str]) -> None:
        self.has_opened = self.is_closed = self._is_idle = False
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count()
        self._unanswered: dict[int, asyncio.Future[StreamResponse.Answer]] = {}
        self._unsent = StreamRequest()
        # None ends this side of the stream.
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        stub: grpc.StreamStreamMultiCallable[bytes, bytes]
        stub = channel.stream_stream("/semel.v1.Ledger/Stream")
        self._call = stub(iter(self._outbox.get, None), metadata=tuple(authorization.items()))
        threading.Thread(target=self._read, args=[self._call], name="semel", daemon=True).start()
        self._idle_check = self._loop.call_later(IDLE, self._close_if_idle)

    async def send(self, request: Message, seconds: float, trace: Mapping[str, Any]) -> Message:
        field, call_id = FIELDS[request.DESCRIPTOR], next(self._ids)
        call = self._unsent.calls.add(id=call_id, **trace)
        call.timeout.seconds, call.timeout.nanos = divmod(max(int(seconds * 1e9), 0), 10**9)
        getattr(call, field).CopyFrom(request)
        self._is_idle = False
        # The calls that one turn of the event loop makes go out in one message.
        if len(self._unsent.calls) == 1:
            self._loop.call_soon(self._flush)
        elif len(self._unsent.calls) >= FULL_MESSAGE:
            self._flush()

        answered = self._unanswered[call_id] = self._loop.create_future()
        try:
            async with asyncio.timeout(seconds):
                answer = await answered
        except TimeoutError:
            late = "the ledger did not answer in time"
            raise CallFailed(grpc.StatusCode.DEADLINE_EXCEEDED, late) from None
        finally:
            del self._unanswered[call_id]
        if not answer.HasField(field):
            code = CODES[answer.failure.code] if answer.failure.code else grpc.StatusCode.INTERNAL
            raise CallFailed(code, answer.failure.message, answer.failure_details)
        reply: Message = getattr(answer, field)
        return reply

    def close(self) -> None:
        """The stream takes no more calls, but may still bring answers."""
        self._flush()
        self.is_closed = True
        self._outbox.put(None)

    def _flush(self) -> None:
        if self._unsent.calls:
            self._outbox.put(self._unsent.SerializeToString())
            self._unsent = StreamRequest()

    def _read(self, messages: Iterator[bytes]) -> None:
        why = "no more answers"
        try:
            for message in messages:
                self._loop.call_soon_threadsafe(self._deliver, StreamResponse.FromString(message))
        except grpc.RpcError as error:
            why = error.details() or error.code().name
        finally:
            self._loop.call_soon_threadsafe(self._end, why)

    def _deliver(self, message: StreamResponse) -> None:
        self.has_opened = True
        for answer in message.answers:
            if (answered := self._unanswered.get(answer.id)) and not answered.done():
                answered.set_result(answer)
        if message.closing:
            self.close()

    def _close_if_idle(self) -> None:
        self._idle_check = self._loop.call_later(IDLE, self._close_if_idle)
        if self._is_idle:
            self.close()
            if not self._unanswered:
                self._call.cancel()
        self._is_idle = True

    def _end(self, why: str) -> None:
        """Whatever ended the stream, it says nothing of any one call, so each may be sent again."""
        self.close()
        self._idle_check.cancel()
        self._call.cancel()
        for answered in self._unanswered.values():
            if not answered.done():
                broken = CallFailed(grpc.StatusCode.UNAVAILABLE, f"the stream ended: {why}")
                answered.set_exception(broken)
