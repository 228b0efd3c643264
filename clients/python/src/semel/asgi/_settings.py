"""The middleware's options, checked and ready for use."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from .._attempt import AsyncAttempt
from .._client import AsyncClient
from .._http.options import Rules
from ..receipts._receipts import AnyReceipts
from ..v1 import ledger_pb2 as pb
from ._budget import Budget
from ._request import Request

Handle = Callable[[], Awaitable[pb.Response]]
Around = Callable[[AsyncAttempt, Handle, Request], Awaitable[pb.Response]]


@dataclass(frozen=True)
class Settings:
    client: AsyncClient
    rules: Rules
    client_timeout: float
    around: Around
    receipts: AnyReceipts[Any] | None
    # The budgets are apart, so that no client can take the room that finished work needs.
    client_budget: Budget
    response_budget: Budget
