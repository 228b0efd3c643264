"""What every library's `Receipts` can do. The two classes differ only in how they wait."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from dataclasses import replace
from datetime import timedelta
from typing import Any, Generic

from .._attempt import AsyncAttempt, Attempt
from .._client import AsyncClient, Client
from .._hold import Hold
from .._http.refusal import Refusal, Wording
from .._http.responses import to_keep
from .._ledger import copy
from .._run import Answer
from .._waiting import finish
from ..v1 import ledger_pb2 as pb
from . import _protocol, _reconcile, _sql
from ._database import Database, Transaction, require
from ._reconcile import GRACE, PIECE, Reconciled, Reconciler
from ._rows import LABEL

Handle = Callable[[Transaction], Awaitable[pb.Response]]


class AnyReceipts(Generic[Transaction]):
    # Whether the transaction can be used from another thread than the one that began it.
    _can_hand_over = True

    def __init__(self, database: Database[Transaction], name: str) -> None:
        self._database, self._name = database, name

    def _resuming(self, request: pb.ReserveRequest) -> pb.ReserveRequest:
        request = copy(request)
        request.resume, request.labels[LABEL] = True, self._name
        return request

    async def _attempt(self, hold: Hold, handle: Handle[Transaction]) -> pb.Response:
        return await _protocol.attempt(self._database, self._name, hold, handle)

    async def _attempt_on_loop(self, hold: Hold, handle: Handle[Transaction]) -> pb.Response:
        """Like `_attempt`, but it never blocks the event loop."""
        return await self._attempt(hold, handle)

    async def _migrate(self) -> None:
        async with self._database.begin() as transaction:
            if await self._database.execute(transaction, _sql.IS_MIGRATED, {}):
                return
            for statement in _sql.MIGRATION.split(";")[:-1]:
                await self._database.execute(transaction, statement, {})


class BlockingReceipts(AnyReceipts[Transaction]):
    def once(
        self,
        client: Client,
        request: pb.ReserveRequest,
        work: Callable[[Attempt, Transaction], pb.Response],
    ) -> Answer:
        """`Client.once`, with the work in a transaction that also writes its receipt.

        The work must leave the transaction open. It is committed when the work returns, and rolled
        back when the work raises. After any crash or error, the next call with the key resumes.
        """
        require(client, Client)
        has_run = False

        def with_receipt(attempt: Attempt) -> pb.Response:
            async def handle(transaction: Transaction) -> pb.Response:
                nonlocal has_run
                has_run = True
                return work(attempt, transaction)

            return finish(self._attempt(attempt._hold, handle))

        try:
            return _worded(client.once(self._resuming(request), with_receipt), has_run)
        except Refusal as refusal:
            return _refused(refusal)

    def migrate(self) -> None:
        """Creates the table if it is missing. `MIGRATION` is the same SQL, for a migration tool."""
        finish(self._migrate())

    def reconcile(
        self, client: Client, *, namespace: str = "", endpoint: str | None = None
    ) -> Reconciled:
        """Commits the abandoned records that have a receipt, and frees those that never can.

        The client needs the right to call Admin. Only records made with these receipts are touched,
        unless `endpoint` is given: it vouches for the work of every record on that route.
        """

        async def wait(future: Future[Any]) -> Any:
            return future.result()

        return finish(Reconciler(self._database, client, wait).run(self._name, namespace, endpoint))

    def prune(self, *, grace: timedelta = GRACE, piece: int = PIECE) -> int:
        """Deletes the rows that expired over `grace` ago, `piece` at a time, and counts them.

        The grace must be longer than any record stays abandoned, or its work could run again.
        """
        return finish(_reconcile.prune(self._database, grace, piece))

    def _around_request(self) -> AbstractContextManager[None]:
        """Surrounds a transaction inside which a whole WSGI request is handled."""
        return nullcontext()

    async def _attempt_on_loop(self, hold: Hold, handle: Handle[Transaction]) -> pb.Response:
        loop = asyncio.get_running_loop()

        async def on_loop(transaction: Transaction) -> pb.Response:
            return await handle(transaction)

        async def on_thread(transaction: Transaction) -> pb.Response:
            return asyncio.run_coroutine_threadsafe(on_loop(transaction), loop).result()

        def run() -> pb.Response:
            return finish(self._attempt(hold, on_thread))

        # In a shared pool, these threads could crowd out the handlers that they wait for.
        thread = ThreadPoolExecutor(1, "semel-receipt")
        try:
            return await loop.run_in_executor(thread, copy_context().run, run)
        finally:
            thread.shutdown(wait=False)


class AwaitedReceipts(AnyReceipts[Transaction]):
    async def once(
        self,
        client: AsyncClient,
        request: pb.ReserveRequest,
        work: Callable[[AsyncAttempt, Transaction], Awaitable[pb.Response]],
    ) -> Answer:
        """See `BlockingReceipts.once`."""
        require(client, AsyncClient)
        has_run = False

        async def with_receipt(attempt: AsyncAttempt) -> pb.Response:
            async def handle(transaction: Transaction) -> pb.Response:
                nonlocal has_run
                has_run = True
                return await work(attempt, transaction)

            return await self._attempt(attempt._hold, handle)

        try:
            return _worded(await client.once(self._resuming(request), with_receipt), has_run)
        except Refusal as refusal:
            return _refused(refusal)

    async def migrate(self) -> None:
        """See `BlockingReceipts.migrate`."""
        await self._migrate()

    async def reconcile(
        self, client: AsyncClient, *, namespace: str = "", endpoint: str | None = None
    ) -> Reconciled:
        """See `BlockingReceipts.reconcile`."""
        reconciler = Reconciler(self._database, client, asyncio.wrap_future)
        return await reconciler.run(self._name, namespace, endpoint)

    async def prune(self, *, grace: timedelta = GRACE, piece: int = PIECE) -> int:
        """See `BlockingReceipts.prune`."""
        return await _reconcile.prune(self._database, grace, piece)


def _worded(answer: Answer, has_run: bool) -> Answer:
    """An answer from a receipt has the outcome that the ledger would have given."""
    if has_run or answer.outcome != pb.OUTCOME_ACQUIRED:
        return answer
    if answer.response.body_omitted:
        return _refused(Refusal.not_replayable())
    return replace(answer, outcome=pb.OUTCOME_REPLAYED)


def _refused(refusal: Refusal) -> Answer:
    outcome = {
        "idempotency_conflict": pb.OUTCOME_CONFLICT,
        "idempotency_unresolved": pb.OUTCOME_UNRESOLVED,
        "idempotency_response_not_kept": pb.OUTCOME_NOT_REPLAYABLE,
    }[refusal.code]
    response = to_keep(*Wording("envelope", "about:blank", None).render(refusal))
    return Answer(outcome, response, pb.Refusal(code=refusal.code, message=str(refusal)), ())
