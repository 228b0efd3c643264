"""The ledger's calls, each with its rule for sending it again. They run in the background."""

import asyncio
import hashlib
import logging
import secrets
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import TypeVar

from google.protobuf.message import Message

from . import _background
from ._errors import LedgerError, NotReserved, is_not_final, is_passing
from ._replicas import Replicas, Reply
from ._withdrawals import Withdrawals
from .v1 import ledger_pb2 as pb

T = TypeVar("T")

log = logging.getLogger("semel")

# No policy keeps a larger response, or sets a longer wait.
MAX_RESPONSE_BYTES = 1 << 20
MAX_WAIT = 60.0

# A 4 MiB Reserve has this much room beside its other fields. The gateway uses the same.
MAX_SENT_BODY_BYTES = (4 << 20) - (128 << 10)

# The fields that the replies to Admit and Reserve have in common.
SHARED = {"response", "refusal", "headers", "usage", "ticket", "hold"}


class Ledger:
    def __init__(self, replicas: Replicas, resend_for: float, commit_for: float) -> None:
        self.replicas = replicas
        self.resend_for = resend_for
        self.commit_for = commit_for
        self.withdrawals = Withdrawals(replicas, commit_for)
        self._under_way: set[asyncio.Event] = set()

    def start(self, job: Awaitable[T]) -> Future[T]:
        """Runs a job that `close` waits for. Any thread may call this."""

        async def track() -> T:
            done = asyncio.Event()
            self._under_way.add(done)
            try:
                return await job
            finally:
                self._under_way.remove(done)
                done.set()

        return _background.start(track())

    async def drain(self) -> None:
        """Waits for the jobs that are under way now, and for the keys that they leave to free."""
        for done in list(self._under_way):
            await done.wait()
        await self.withdrawals.drain()

    async def close(self) -> None:
        await self.drain()
        while self._under_way:
            await self.drain()
        self.withdrawals.cancel()
        self.replicas.close()

    async def call(self, request: Message, reply: type[Reply]) -> Reply:
        return (await self.replicas.call(request, reply, self.resend_for))[0]

    async def finish(self, request: Message, reply: type[Reply]) -> Reply:
        """For a call whose loss would leave a key abandoned, or a cost uncounted."""
        answer, _ = await self.replicas.call(
            request, reply, self.commit_for, is_resent=is_not_final
        )
        return answer

    async def reserve(self, request: pb.ReserveRequest) -> tuple[pb.ReserveResponse, float]:
        request.attempt_id = secrets.token_hex(16)
        if len(body := request.payload.body) > MAX_SENT_BODY_BYTES:
            request.payload.digest = hashlib.sha256(body).digest()
        wait = min(max(request.wait.seconds + 1, 0), MAX_WAIT)
        may_have_applied = False

        def is_resent(error: LedgerError) -> bool:
            nonlocal may_have_applied
            may_have_applied |= is_passing(error)
            return is_passing(error)

        try:
            return await self.replicas.call(
                request,
                pb.ReserveResponse,
                self.resend_for,
                wait if request.HasField("wait") else MAX_WAIT,
                is_resent,
            )
        except LedgerError as error:
            if may_have_applied:
                self.withdrawals.add(request)
            raise NotReserved(*error.args) from None

    async def admit(self, request: pb.AdmitRequest) -> tuple[pb.ReserveResponse, float]:
        """Answers as a Reserve of a request without a key would."""
        try:
            reply, sent = await self.replicas.call(request, pb.AdmitResponse, self.resend_for)
        except LedgerError as error:
            raise NotReserved(*error.args) from None
        return pb.ReserveResponse(
            outcome=pb.OUTCOME_EXEMPT if reply.admitted else pb.OUTCOME_RATE_LIMITED,
            **{field.name: value for field, value in reply.ListFields() if field.name in SHARED},
        ), sent


def fit_to_send(response: pb.Response) -> None:
    """Drops what the ledger would not keep, and what could make a Commit too large to accept."""
    if len(response.body) > MAX_RESPONSE_BYTES:
        response.body, response.body_omitted = b"", True
    if response.ByteSize() > 3 * MAX_RESPONSE_BYTES:
        response.CopyFrom(pb.Response(status=response.status, body_omitted=True))


def copy(message: Reply) -> Reply:
    """The caller's message may change, or be shared, while the background still needs it."""
    duplicate = type(message)()
    duplicate.CopyFrom(message)
    return duplicate
