"""Runs a piece of work once under a key. The ledger's messages are in `semel.v1.ledger_pb2`."""

from ._attempt import AsyncAttempt, Attempt
from ._client import AsyncClient, Client
from ._errors import LedgerError, NoEffect, NotCommitted, NotReserved
from ._run import Answer
from ._verdict import Action, Verdict

__all__ = [
    "Action",
    "Answer",
    "AsyncAttempt",
    "AsyncClient",
    "Attempt",
    "Client",
    "LedgerError",
    "NoEffect",
    "NotCommitted",
    "NotReserved",
    "Verdict",
]
