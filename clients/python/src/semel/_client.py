"""The two clients. They differ only in how they wait."""

import os
from asyncio import wrap_future
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import Self

import grpc
from google.protobuf.message import Message

from . import _background
from ._attempt import AsyncAttempt, Attempt
from ._batch import Batch
from ._ledger import Ledger, copy
from ._replicas import Replicas, Reply
from ._run import Answer, Run
from ._verdict import RETRY_DELAY, Delivery, Verdict
from .v1 import ledger_pb2 as pb

AsyncWork = Callable[[AsyncAttempt], Awaitable[pb.Response]]


class _Client:
    def __init__(
        self,
        urls: str | Iterable[str],
        *,
        token: str | None = None,
        tls: grpc.ChannelCredentials | None = None,
        resend_for: float = 10,
        commit_for: float = 600,
        stream: bool = True,
    ) -> None:
        """Connects on first use.

        Args:
            urls: The replicas, as a list or separated by commas.
            token: A bearer token to send with every call.
            tls: A private authority or a client certificate, from `grpc.ssl_channel_credentials`.
            resend_for: The seconds for which a call is sent again while the ledger is
                unavailable. However short this is, every replica is tried.
            commit_for: The same for Commit, Release and Settle, whose loss leaves a key abandoned
                or a cost uncounted.
            stream: Whether a busy client's calls share one stream, which costs less than a unary
                call for each. Turn this off behind a proxy that should balance each call.
        """
        urls = [url.strip() for url in urls.split(",")] if isinstance(urls, str) else list(urls)

        def connect() -> Ledger:
            return Ledger(Replicas(urls, token, tls, stream), resend_for, commit_for)

        self._connect = connect
        self._ledgers = {os.getpid(): connect()}

    @property
    def _ledger(self) -> Ledger:
        """A forked process can use neither its parent's connections nor its parent's jobs."""
        process = os.getpid()
        return self._ledgers.get(process) or self._ledgers.setdefault(process, self._connect())

    def _run(self, request: pb.ReserveRequest) -> Run:
        return Run(self._ledger, _require(request, pb.ReserveRequest))

    def _meter(self, request: pb.AdmitRequest) -> Run:
        return Run(self._ledger, _require(request, pb.AdmitRequest))

    def _settle(self, request: pb.SettleRequest) -> Future[pb.SettleResponse]:
        return self._ledger.start(self._ledger.finish(copy(request), pb.SettleResponse))

    def _call(self, request: Message, reply: type[Reply]) -> Future[Reply]:
        return self._ledger.start(self._ledger.call(copy(request), reply))

    def _close(self) -> Future[None]:
        return _background.start(self._ledger.close())


class Client(_Client):
    """A connection to a ledger's replicas. Threads may share it."""

    def once(self, request: pb.ReserveRequest, work: Callable[[Attempt], pb.Response]) -> Answer:
        """Runs the work unless its key was used before, and commits its response for replay.

        The hold is extended while the work runs. The request's `attempt_id` is set here.

        Raises:
            NotReserved: The work did not run.
            NotCommitted: The work ran, but its response is not known to be saved.
            Exception: Whatever the work raised. Unless it is `NoEffect`, the attempt is abandoned.
        """
        return self._follow(self._run(request), work)

    def meter(self, request: pb.AdmitRequest, work: Callable[[Attempt], pb.Response]) -> Answer:
        """Runs work that has no key, unless a limit refuses it.

        The work keeps its places under limits on concurrency while it runs. However it ends, they
        are freed, and the costs that it has set replace the estimates.

        Raises:
            NotReserved: The work did not run.
            Exception: Whatever the work raised.
        """
        return self._follow(self._meter(request), work)

    def consume(
        self,
        request: pb.ReserveRequest,
        work: Callable[[Attempt], pb.Response],
        *,
        retry_delay: float = RETRY_DELAY,
    ) -> Verdict:
        """`once` for a queue's message. It says what to tell the broker, and raises no failure.

        `retry_delay` is the seconds until a retry for which the ledger names no time.
        """
        delivery = Delivery(self._run(request), retry_delay)
        try:
            return delivery.answered(self._follow(delivery.run, work))
        except Exception as error:
            return delivery.failed(error)

    def _follow(self, run: Run, work: Callable[[Attempt], pb.Response]) -> Answer:
        try:
            reply = run.reserved.result()
            response = work(Attempt(hold)) if (hold := run.begin()) else reply.response
            committed = run.succeed(response)
        except BaseException as error:
            released = run.fail(error)
            if isinstance(error, Exception):  # An interrupt is not kept waiting.
                released.result()
            raise
        committed.result()
        return run.answer(response)

    def admit(self, request: pb.AdmitRequest) -> pb.AdmitResponse:
        """Charges the rate limits for a request that has no key. The ticket is yours to settle.

        One whose reply is lost is sent again, and so may be charged twice.
        """
        return self._call(request, pb.AdmitResponse).result()

    def settle(self, request: pb.SettleRequest) -> pb.SettleResponse:
        """Replaces a ticket's estimates by the true costs, and frees its places."""
        return self._settle(request).result()

    def get_usage(self, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
        """Reads where a caller stands under its limits and quotas, and charges nothing."""
        return self._call(request, pb.GetUsageResponse).result()

    def update_claims(self, request: pb.UpdateClaimsRequest) -> pb.UpdateClaimsResponse:
        """Gives back and takes quota claims, all or nothing."""
        return self._call(request, pb.UpdateClaimsResponse).result()

    def get(self, request: pb.GetRequest) -> pb.GetResponse:
        """Reads a record. Where there is none, the error's reason is "NO_RECORD"."""
        return self._call(request, pb.GetResponse).result()

    def batch(self, request: pb.BatchRequest) -> pb.BatchResponse:
        """Makes many independent calls, answered in order. The holds are yours to extend.

        A Reserve without an `attempt_id` is given one, and its key is freed if its answer never
        reaches you. A failed item is sent again, as a call of its own would be.
        """
        with Batch(self._ledger, request) as reply:
            return reply.result()

    def close(self) -> None:
        """Waits for the work and the calls under way, then disconnects."""
        self._close().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client):
    """`Client` for asyncio. It belongs to no event loop, so it can be made on import."""

    async def once(self, request: pb.ReserveRequest, work: AsyncWork) -> Answer:
        """See `Client.once`.

        Cancelled before the work, it frees the key; during the work, it abandons the attempt; and
        after the work, the Commit goes on.
        """
        return await self._follow(self._run(request), work)

    async def meter(self, request: pb.AdmitRequest, work: AsyncWork) -> Answer:
        """See `Client.meter`. The work is settled even if it is cancelled."""
        return await self._follow(self._meter(request), work)

    async def consume(
        self, request: pb.ReserveRequest, work: AsyncWork, *, retry_delay: float = RETRY_DELAY
    ) -> Verdict:
        """See `Client.consume`."""
        delivery = Delivery(self._run(request), retry_delay)
        try:
            return delivery.answered(await self._follow(delivery.run, work))
        except Exception as error:
            return delivery.failed(error)

    async def _follow(self, run: Run, work: AsyncWork) -> Answer:
        try:
            reply = await wrap_future(run.reserved)
            response = await work(AsyncAttempt(hold)) if (hold := run.begin()) else reply.response
            committed = run.succeed(response)
        except BaseException as error:
            released = run.fail(error)
            if isinstance(error, Exception):  # A cancellation is not kept waiting.
                await wrap_future(released)
            raise
        await wrap_future(committed)
        return run.answer(response)

    async def admit(self, request: pb.AdmitRequest) -> pb.AdmitResponse:
        """See `Client.admit`."""
        return await wrap_future(self._call(request, pb.AdmitResponse))

    async def settle(self, request: pb.SettleRequest) -> pb.SettleResponse:
        """See `Client.settle`."""
        return await wrap_future(self._settle(request))

    async def get_usage(self, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
        """See `Client.get_usage`."""
        return await wrap_future(self._call(request, pb.GetUsageResponse))

    async def update_claims(self, request: pb.UpdateClaimsRequest) -> pb.UpdateClaimsResponse:
        """See `Client.update_claims`."""
        return await wrap_future(self._call(request, pb.UpdateClaimsResponse))

    async def get(self, request: pb.GetRequest) -> pb.GetResponse:
        """See `Client.get`."""
        return await wrap_future(self._call(request, pb.GetResponse))

    async def batch(self, request: pb.BatchRequest) -> pb.BatchResponse:
        """See `Client.batch`."""
        with Batch(self._ledger, request) as reply:
            return await wrap_future(reply)

    async def close(self) -> None:
        """See `Client.close`."""
        await wrap_future(self._close())

    async def _drain(self) -> None:
        await wrap_future(_background.start(self._ledger.drain()))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _require(request: Reply, kind: type[Reply]) -> Reply:
    if not isinstance(request, kind):
        raise TypeError(f"expected a {kind.__name__}, not {type(request).__name__}")
    return request
