"""Resolves the abandoned records that no client retries, and prunes old receipts."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic

from google.protobuf.message import Message

from .._client import AsyncClient, Client
from .._errors import LedgerError
from .._replicas import Reply
from ..v1 import admin_pb2 as admin
from ..v1 import ledger_pb2 as pb
from . import _sql
from ._database import LOCK_TIMEOUT, LOST_RACE, Database, Transaction, sqlstate
from ._rows import LABEL, Row, Use, find, receipt_of

# A day more than the ledger keeps an abandoned record by default.
GRACE = timedelta(days=31)
PIECE = 1000

MOVED_ON = {"WRONG_STATE", "NO_RECORD", "RESERVATION_LOST"}


@dataclass(frozen=True)
class Reconciled:
    """What became of each abandoned record, by its id."""

    committed: list[str] = field(default_factory=list)
    freed: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """The records that this pass could not resolve, each with the reason."""


class _Left(Exception):
    """The text says why the record stays as it is."""


@dataclass
class Reconciler(Generic[Transaction]):
    database: Database[Transaction]
    client: Client | AsyncClient
    wait: Callable[[Future[Any]], Awaitable[Any]]

    async def run(self, name: str, namespace: str, endpoint: str | None) -> Reconciled:
        if endpoint is not None and not endpoint.strip():
            raise ValueError('an endpoint is a route, such as "POST /payouts"')
        request = admin.ListRecordsRequest(
            namespace=namespace,
            state=pb.STATE_ABANDONED,
            endpoint=endpoint,
            labels={} if endpoint else {LABEL: name},
        )
        result = Reconciled()
        while True:
            page = await self._call(request, admin.ListRecordsResponse)
            for record in page.records:
                if record.labels.get(LABEL, name) == name:
                    await self._reconcile(record, result)
            if not page.next_page_token:
                return result
            request.page_token = page.next_page_token

    async def _reconcile(self, record: pb.Record, result: Reconciled) -> None:
        # Such a replica also ignores the filters that keep other work's records out.
        if not record.key_id:
            raise RuntimeError("receipts need a key id, which a replica of version 0.1.0 lacks")
        use = Use(record.id, record.key_id, record.fingerprint, record.attempt)
        try:
            if receipt := await self._find_or_bar(use):
                await self._commit(use, receipt)
                result.committed.append(record.id)
            else:
                await self._free(use)
                result.freed.append(record.id)
        except _Left as left:
            result.left[record.id] = str(left)
        except LedgerError as error:
            if error.reason not in MOVED_ON:
                raise
            result.left[record.id] = "someone else has taken it up"

    async def _find_or_bar(self, use: Use) -> Row | None:
        """None means that the attempts so far have no receipt, and can never get one."""
        database = self.database
        while not (receipt := receipt_of(use, await find(database, use))):
            try:
                async with database.begin() as transaction:
                    await database.execute(transaction, _sql.LIMIT_WAIT, {})
                    if await database.execute(transaction, _sql.BAR, use._asdict()):
                        return None
            except Exception as error:
                if sqlstate(error) == LOCK_TIMEOUT:
                    raise _Left("its transaction is still open") from None
                if sqlstate(error) not in LOST_RACE:
                    raise
        return receipt

    async def _commit(self, use: Use, receipt: Row) -> None:
        if not receipt.gives_back_claims:
            await self._resolve(use, response=receipt.response())
            return
        # Only a Commit can give claims back.
        token = (await self._resolve(use, take_over=True)).reservation.token
        commit = pb.CommitRequest(token=token, response=receipt.response(), give_back_claims=True)
        await self._call(commit, pb.CommitResponse)

    async def _free(self, use: Use) -> None:
        # The record is read again, since its attempt may have gone on until it was barred.
        found = await self._call(pb.GetRequest(record_id=use.record_id), pb.GetResponse)
        if found.record.HasField("checkpoint"):
            raise _Left("its checkpoint says that work was done outside the database")
        await self._resolve(use, no_effect=True)

    async def _resolve(self, use: Use, **verdict: Any) -> admin.ResolveResponse:
        request = admin.ResolveRequest(record_id=use.record_id, attempt=use.attempt, **verdict)
        return await self._call(request, admin.ResolveResponse)

    async def _call(self, request: Message, reply: type[Reply]) -> Reply:
        answer: Reply = await self.wait(self.client._call(request, reply))
        return answer


async def prune(database: Database[Transaction], grace: timedelta, piece: int) -> int:
    if grace < timedelta() or piece < 1:
        raise ValueError("the grace cannot be negative, and a piece is at least one row")
    values, total = {"grace": grace.total_seconds(), "piece": piece}, 0
    while True:
        async with database.begin() as transaction:
            deleted = len(await database.execute(transaction, _sql.PRUNE, values))
        total += deleted
        if deleted < piece:
            return total
