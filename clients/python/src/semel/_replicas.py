"""Sends a call again, from replica to replica, until one answers."""

import asyncio
import itertools
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TypeVar, cast
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ._errors import LedgerError, is_passing
from ._stream import CallFailed, Streams
from .v1.ledger_pb2 import ReserveRequest

Reply = TypeVar("Reply", bound=Message)

# The seconds that one replica has to answer, on top of any wait that the call asks for.
ANSWER_TIMEOUT = 10.0
FIRST_BACKOFF = 0.025
MAX_BACKOFF = 1.0

# A replica takes 2,048 calls at once on a connection. Reserves leave some of those places free, or
# duplicates that wait for a key would keep out the very Commit that they are waiting for.
MAX_RESERVES_IN_FLIGHT = 1792
# Only so many of those Reserves may wait for another attempt, or duplicates would keep out every
# other key. The rest are sent without a wait, so a duplicate among them gets IN_PROGRESS at once.
MAX_WAITERS = 1024

STATUS_TRAILER = "grpc-status-details-bin"

CHANNEL_OPTIONS = (
    # Pings find a frozen replica while a Reserve may rightly be waiting for a minute.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
    # By default gRPC would shun a replica that is back for up to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, this is the timeout for connecting.
    ("grpc.min_reconnect_backoff_ms", 2000),
    ("grpc.enable_http_proxy", 0),
)


class Replicas:
    def __init__(
        self,
        urls: Iterable[str],
        token: str | None,
        tls: grpc.ChannelCredentials | None,
        uses_stream: bool,
    ) -> None:
        self._targets = [_target(url, tls) for url in urls]
        if not self._targets:
            raise ValueError("no replica was given")
        self._tls, self._uses_stream = tls, uses_stream
        self._reserves = asyncio.Semaphore(MAX_RESERVES_IN_FLIGHT)
        self._waiters = 0
        self._authorization = {} if token is None else {"authorization": _bearer(token)}
        # Calls stay with one replica until it fails, so a dead one is not met on every round.
        self._current = random.randrange(len(self._targets))

    async def call(
        self,
        request: Message,
        reply: type[Reply],
        resend_for: float,
        wait: float = 0,
        is_resent: Callable[[LedgerError], bool] = is_passing,
    ) -> tuple[Reply, float]:
        """Sends the request until it gets a lasting answer or `resend_for` has passed.

        Also returns when the answered call was sent, which is when a hold starts.
        """
        give_up = time.monotonic() + resend_for
        count, replica, pauses = len(self._targets), self._current, backoff()
        for failures in itertools.count(1):
            deadline = time.monotonic() + wait + ANSWER_TIMEOUT
            try:
                async with self._place_for(request) as to_send:
                    sent = time.monotonic()
                    # A call is resent as a unary call, which a proxy can send to another replica.
                    send = self._send if self._uses_stream and failures == 1 else self._send_unary
                    return await send(replica, to_send, reply, deadline - sent), sent
            except CallFailed as failure:
                error, asked_pause = _read(failure)
            if not is_resent(error):
                break
            if self._current == replica:
                self._current = (replica + 1) % count
            replica = (replica + 1) % count

            # The first is tried twice, since one address may stand for many replicas.
            if failures > count and time.monotonic() >= give_up:
                break
            if failures >= count:
                await asyncio.sleep(max(next(pauses), min(asked_pause, resend_for)))
        raise error

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    @asynccontextmanager
    async def _place_for(self, request: Message) -> AsyncIterator[Message]:
        """Waits until the request may be sent, and gives the request to send."""
        if not isinstance(request, ReserveRequest):
            yield request
            return
        async with self._reserves:
            if self._waiters >= MAX_WAITERS:
                impatient = ReserveRequest()
                impatient.CopyFrom(request)
                impatient.wait.FromSeconds(0)
                yield impatient
                return
            self._waiters += 1
            try:
                yield request
            finally:
                self._waiters -= 1

    @cached_property
    def _channels(self) -> list[grpc.Channel]:
        """Made on first use, so that a server may fork its workers after it has made a client."""
        return [
            grpc.secure_channel(
                target, self._tls or grpc.ssl_channel_credentials(), CHANNEL_OPTIONS
            )
            if is_secure
            else grpc.insecure_channel(target, CHANNEL_OPTIONS)
            for target, is_secure in self._targets
        ]

    @cached_property
    def _streams(self) -> list[Streams]:
        return [Streams(channel, self._authorization) for channel in self._channels]

    async def _send(
        self, replica: int, request: Message, reply: type[Reply], timeout_seconds: float
    ) -> Reply:
        if (stream := self._streams[replica].for_request(request)) is None:
            return await self._send_unary(replica, request, reply, timeout_seconds)
        try:
            return cast(Reply, await stream.send(request, timeout_seconds, _trace()))
        except CallFailed as failure:
            # One address may stand for many replicas, so later calls leave one that is failing.
            if is_passing(error := _read(failure)[0]) and error.reason != "OVERLOADED":
                stream.close()
            raise

    async def _send_unary(
        self, replica: int, request: Message, reply: type[Reply], timeout_seconds: float
    ) -> Reply:
        metadata = self._authorization | _trace()
        [service] = request.DESCRIPTOR.file.services_by_name.values()
        method = f"/{service.full_name}/{request.DESCRIPTOR.name.removesuffix('Request')}"
        # Not grpc.aio, whose one poller misbehaves when the application uses it on another loop.
        stub: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        stub = self._channels[replica].unary_unary(method)
        call = stub.future(request.SerializeToString(), timeout_seconds, tuple(metadata.items()))
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            loop.call_soon_threadsafe(done.set)

        call.add_done_callback(wake)
        await done.wait()
        try:
            return reply.FromString(call.result())
        except grpc.RpcError as error:
            trailers = dict(cast(Iterable[tuple[str, bytes]], error.trailing_metadata() or ()))
            details = trailers.get(STATUS_TRAILER, b"")
            raise CallFailed(error.code(), error.details() or "", details) from None


def backoff() -> Iterator[float]:
    pause = FIRST_BACKOFF
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 2, MAX_BACKOFF)


def _trace() -> dict[str, str]:
    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers


def _target(url: str, tls: grpc.ChannelCredentials | None) -> tuple[str, bool]:
    parts = urlsplit(url)
    is_secure = parts.scheme == "https"
    if not is_secure and (parts.scheme != "http" or tls is not None):
        raise ValueError(
            f"{url!r} must start with https://, or with http:// where there are no TLS settings"
        )
    if not parts.hostname or parts.path.strip("/"):
        raise ValueError(f"{url!r} must have a host, and no path")
    port = "" if parts.port else ":443" if is_secure else ":80"
    return f"dns:///{parts.netloc}{port}", is_secure


def _bearer(token: str) -> str:
    token = token.removeprefix("\ufeff").strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("the token is not printable ASCII")
    return f"Bearer {token}"


def _read(failure: CallFailed) -> tuple[LedgerError, float]:
    """The error, and the seconds for which the ledger asks to be left alone."""
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    for detail in status_pb2.Status.FromString(failure.details).details:
        detail.Unpack(info)
        detail.Unpack(retry)
    reason = info.reason if info.domain == "semel" else None
    error = LedgerError(failure.code, reason, failure.message)
    return error, retry.retry_delay.ToTimedelta().total_seconds()
