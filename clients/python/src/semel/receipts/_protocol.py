"""One attempt: it finds the receipt, or runs the work in the transaction that writes one."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from .._errors import Abandoned
from .._hold import Hold
from .._http.refusal import Refusal
from .._run import require_response
from ..v1 import ledger_pb2 as pb
from . import _sql
from ._database import LOST_RACE, Database, Transaction, Values, sqlstate
from ._rows import LABEL, Row, Use, find, has_conflict, is_barred, receipt_of, to_columns

# Each lost race leaves a row for the next look to find, so two rounds are nearly always enough.
MAX_ROUNDS = 10


async def attempt(
    database: Database[Transaction],
    name: str,
    hold: Hold,
    work: Callable[[Transaction], Awaitable[pb.Response]],
) -> pb.Response:
    """Returns the work's own response, or else its receipt's. Raises `Refusal` for a conflict."""
    reservation = hold.reservation
    if not reservation.token:
        async with database.begin() as transaction:
            return require_response(await work(transaction))

    use = Use(
        reservation.record_id, reservation.key_id, reservation.fingerprint, reservation.attempt
    )
    retention = reservation.retention.ToTimedelta().total_seconds()
    values = use._asdict() | {"fence": reservation.fence, "retention": retention}
    hold.has_no_effect = True
    began_without_receipts = use.attempt > 1 and hold.resumed.labels.get(LABEL) != name
    if began_without_receipts:
        # An operator must resolve this record, and looks for it by what stopped its work.
        hold.release_reason = hold.resumed.release_reason
    if not use.key_id:
        raise RuntimeError("receipts need a key id, which a replica of version 0.1.0 does not send")

    for _ in range(MAX_ROUNDS):
        rows = await find(database, use)
        if receipt := receipt_of(use, rows):
            hold.gives_back_claims = receipt.gives_back_claims
            return receipt.response()
        if has_conflict(use, rows):
            raise Refusal.conflict()
        if is_barred(use, rows):
            raise Abandoned("barred by the reconciler")
        # The first attempt wrote no receipt here, so the lack of one proves nothing.
        if began_without_receipts:
            raise Refusal.unresolved()

        if opened := await _open(database, values, rows):
            transaction, transaction_id, ending = opened
            async with ending:
                hold.has_no_effect = False
                response = require_response(await work(transaction))
                columns = {
                    **values,
                    **to_columns(response),
                    "gives_back_claims": hold.gives_back_claims,
                    "transaction_id": transaction_id,
                }
                if not await database.execute(transaction, _sql.FILL, columns):
                    raise RuntimeError("the work ended the transaction that it was given")
            return response
    raise Abandoned("its receipt could not be opened")


async def _open(
    database: Database[Transaction], values: Values, rows: list[Row]
) -> tuple[Transaction, str, AsyncExitStack] | None:
    """Begins a transaction that has the receipt's row, or returns None if another got there first.

    The string is the transaction's id. The insert waits for an old holder whose transaction is
    still open.
    """
    try:
        async with AsyncExitStack() as ending:
            transaction = await ending.enter_async_context(database.begin())
            if rows:
                await database.execute(transaction, _sql.RETIRE, values)
                await database.execute(transaction, _sql.UNBAR, values)
            if not (opened := await database.execute(transaction, _sql.OPEN, values)):
                raise _LostRace
            return transaction, opened[0][0], ending.pop_all()
    except Exception as error:
        if isinstance(error, _LostRace) or sqlstate(error) in LOST_RACE:
            return None
        raise


class _LostRace(Exception):
    """Rolls the transaction back."""
