"""The interceptors' options, and the Reserve that they make of a call."""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from grpc import StatusCode

from .._client import AsyncClient, Client
from .._text import fit, listed
from .._waiting import ask
from ..v1 import ledger_pb2 as pb
from ._answers import Refusal
from ._fingerprint import TooDeep, fingerprint
from ._sources import Call, KeySources, ScopeSources, Sources

T = TypeVar("T")
FromCall = Callable[[Call], T | Awaitable[T]]
SourcesByName = Mapping[str, str | Iterable[str]]

HEALTH = "/grpc.health.v1.Health/"


@dataclass(eq=False, kw_only=True)
class Options:
    client: Client | AsyncClient
    scope: str | Iterable[str] | FromCall[str | None]
    """Whose key it is: sources or a function. A call for which this is empty is refused."""
    key: str | Iterable[str] = "metadata:idempotency-key,field:request_id"
    namespace: str = "default"
    attributes: SourcesByName | FromCall[Mapping[str, str | None]] = lambda _: {}
    """What limits and ceilings count by or test: sources by name, or a function."""
    costs: SourcesByName | FromCall[Mapping[str, int | None]] = lambda _: {}
    """The estimates for limits with a named cost: sources by name, or a function."""
    only: Callable[[str], bool] = lambda _: True
    """Which methods to protect, by their full names. The ledger hears nothing of the others."""
    free_codes: Collection[StatusCode] = (
        StatusCode.UNAUTHENTICATED,
        StatusCode.PERMISSION_DENIED,
        StatusCode.RESOURCE_EXHAUSTED,
        StatusCode.UNIMPLEMENTED,
    )
    abandon_codes: Collection[StatusCode] = (
        StatusCode.CANCELLED,
        StatusCode.UNKNOWN,
        StatusCode.DEADLINE_EXCEEDED,
        StatusCode.INTERNAL,
        StatusCode.UNAVAILABLE,
        StatusCode.DATA_LOSS,
    )
    pass_when_down: str | Iterable[str] = ()
    """The methods that pass, without a key and without limits, while the ledger is down."""

    def __post_init__(self) -> None:
        for code in (*self.free_codes, *self.abandon_codes):
            if not isinstance(code, StatusCode):
                raise TypeError(f"{code!r} is no grpc.StatusCode")
            if code is StatusCode.OK:
                raise ValueError("OK must be committed, or a retry would run the work again")
        self._passing_when_down = listed(self.pass_when_down)
        self._key = KeySources(self.key)
        self._scope = self.scope if callable(self.scope) else ScopeSources(self.scope)
        self._attributes = _as_function(self.attributes)
        self._costs = _as_function(self.costs)

    def _protects(self, method: str) -> bool:
        return not method.startswith(HEALTH) and self.only(method)

    async def _describe(self, call: Call) -> pb.ReserveRequest:
        if not (scope := await ask(self._scope, call)):
            raise Refusal.no_scope()
        key = pb.Key(namespace=self.namespace, scope=fit(scope), method="POST", path=call.method)
        key.value = self._key(call) or ""
        attributes, costs = await ask(self._attributes, call), await ask(self._costs, call)
        return pb.ReserveRequest(
            key=key,
            payload=_payload(call) if key.value else None,
            attributes={name: fit(value) for name, value in attributes.items() if value},
            costs={name: _count(name, cost) for name, cost in costs.items() if cost is not None},
        )


def _as_function(
    given: SourcesByName | FromCall[Mapping[str, T]],
) -> FromCall[Mapping[str, T | str | None]]:
    if callable(given):
        return given
    by_name = {name: Sources(written) for name, written in given.items()}
    return lambda call: {name: sources(call) for name, sources in by_name.items()}


def _payload(call: Call) -> pb.Payload:
    try:
        return pb.Payload(content_type="application/grpc+proto", digest=fingerprint(call.request))
    except TooDeep as error:
        raise Refusal.bad_request(str(error)) from None


def _count(name: str, cost: str | int) -> int:
    if not re.fullmatch("[0-9]{1,20}", str(cost)) or int(cost) >> 64:
        raise Refusal.bad_request(f"The estimate of {name} must be a whole number below 2^64.")
    return int(cost)
