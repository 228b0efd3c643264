"""The rows that a key has, and what they mean for one of its records."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from .._ledger import copy, fit_to_send
from ..v1 import ledger_pb2 as pb
from . import _sql
from ._database import Database, Transaction, Values

# A key id is 32 digits for the key, then 16 for the endpoint. A fingerprint's word of 32 digits
# names a request.
KEY_DIGITS = REQUEST_DIGITS = 32
ANY_ENDPOINT = "0" * 16
LAST_ENDPOINT = "f" * 16

# The label that says that a record's work writes receipts. Its value names the database.
LABEL = "receipts"


class Use(NamedTuple):
    """One use of a key, at one of its attempts."""

    record_id: str
    key_id: str
    fingerprint: str
    attempt: int


class Row(NamedTuple):
    record_id: str
    key_id: str | None
    fingerprint: str | None
    """None in a bar, which is no receipt: it stops attempts up to `attempt` from getting one."""
    attempt: int
    status: int
    headers: str
    body: bytes | None
    gives_back_claims: bool
    is_expired: bool

    def response(self) -> pb.Response:
        headers = [pb.Header(name=name, value=value) for name, value in json.loads(self.headers)]
        body, is_omitted = bytes(self.body or b""), self.body is None
        return pb.Response(status=self.status, headers=headers, body=body, body_omitted=is_omitted)


def to_columns(response: pb.Response) -> Values:
    fit_to_send(response := copy(response))
    return {
        "status": response.status,
        "headers": json.dumps([[header.name, header.value] for header in response.headers]),
        "body": None if response.body_omitted else response.body,
    }


async def find(database: Database[Transaction], use: Use) -> list[Row]:
    """Reads in a transaction of its own, where SERIALIZABLE cannot count it against the work."""
    key = use.key_id[:KEY_DIGITS]
    between = {"first_key_id": key + ANY_ENDPOINT, "last_key_id": key + LAST_ENDPOINT}
    async with database.begin() as transaction:
        rows = await database.execute(transaction, _sql.FIND, use._asdict() | between)
    return [Row(*row) for row in rows]


def receipt_of(use: Use, rows: Sequence[Row]) -> Row | None:
    """A record's own receipt counts at any age, since an abandoned record outlasts retention."""
    own = [row for row in rows if row.record_id == use.record_id and row.fingerprint is not None]
    same = [row for row in _live(rows) if REQUEST_DIGITS in map(len, _shared_words(use, row))]
    return next(iter(own + same), None)


def has_conflict(use: Use, rows: Sequence[Row]) -> bool:
    """For a use that has no receipt."""
    is_per_scope = use.key_id.endswith(ANY_ENDPOINT)
    return any(
        is_per_scope or row.key_id == use.key_id or _shared_words(use, row) for row in _live(rows)
    )


def is_barred(use: Use, rows: Sequence[Row]) -> bool:
    """For a use that has no receipt."""
    return any(row.record_id == use.record_id and row.attempt >= use.attempt for row in rows)


def _live(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.key_id and not row.is_expired]


def _shared_words(use: Use, row: Row) -> set[str]:
    return set(use.fingerprint.split()) & set((row.fingerprint or "").split())
