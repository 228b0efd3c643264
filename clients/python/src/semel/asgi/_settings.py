"""The middleware's options, checked and ready for use."""

from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .._attempt import AsyncAttempt
from .._client import AsyncClient
from .._http.address import Network
from .._http.cors import Cors
from .._http.costs import Estimates
from .._http.endings import Endings
from .._http.refusal import Wording
from .._http.sources import KeySources, Sources
from ..receipts._receipts import AnyReceipts
from ..v1 import ledger_pb2 as pb
from ._budget import Budget
from ._request import Request

T = TypeVar("T")
FromRequest = Callable[[Request], T | Awaitable[T]]
Handle = Callable[[], Awaitable[pb.Response]]
Around = Callable[[AsyncAttempt, Handle, Request], Awaitable[pb.Response]]


@dataclass(frozen=True)
class Settings:
    client: AsyncClient
    namespace: str
    key: KeySources
    scope: Sources | FromRequest[str | None]
    attributes: dict[str, Sources] | FromRequest[Mapping[str, str | None]]
    costs: Estimates | FromRequest[Mapping[str, int | None]] | None
    trusted_proxies: Sequence[Network]
    allow_ambiguous_paths: bool
    endings: Endings
    pass_when_down: Container[str]
    cors: Cors
    wording: Wording
    max_body_bytes: int
    client_timeout: float
    around: Around
    receipts: AnyReceipts[Any] | None
    # The budgets are apart, so that no client can take the room that finished work needs.
    client_budget: Budget
    response_budget: Budget

    @property
    def reads_body(self) -> bool:
        attributes = self.attributes.values() if isinstance(self.attributes, dict) else ()
        lists = [self.key, self.scope, self.costs, *attributes]
        return any(isinstance(it, Sources | Estimates) and it.reads_body for it in lists)
