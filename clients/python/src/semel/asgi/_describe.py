"""What the ledger is told of a request."""

import inspect
from collections.abc import Mapping
from typing import TypeVar

from .._http.costs import Estimates, to_estimates
from .._http.refusal import Refusal
from .._http.sources import Facts, Sources, fit
from ..v1 import ledger_pb2 as pb
from ._request import Request
from ._settings import FromRequest, Settings

T = TypeVar("T")

# Stands in for the key of a body that is over the limit. No policy accepts it, so the request
# passes only on an exempt route, where no key is looked at; sending no key would also let it pass
# where keys are optional.
UNACCEPTABLE_KEY = "body\x01too large"


async def describe(settings: Settings, request: Request) -> pb.ReserveRequest:
    body = await request._json_body() if settings.reads_body else b""
    peer = (request.asgi.get("client") or [""])[0]
    facts = Facts(request._headers, request._query, peer, settings.trusted_proxies, body)

    # All sources are read before anything is awaited, so that no parsed body waits in memory.
    value = settings.key.find(facts)
    scope = settings.scope.find(facts) if isinstance(settings.scope, Sources) else None
    attributes: Mapping[str, str | None] = {}
    if isinstance(settings.attributes, dict):
        attributes = {name: sources.find(facts) for name, sources in settings.attributes.items()}
    costs: Mapping[str, str | int | None] = {}
    if isinstance(settings.costs, Estimates):
        costs = settings.costs.find(facts)
    del facts

    if callable(settings.scope):
        scope = await ask(settings.scope, request)
    if not scope:
        raise Refusal.no_scope()
    if callable(settings.attributes):
        attributes = await ask(settings.attributes, request)
    if callable(settings.costs):
        costs = await ask(settings.costs, request)
    estimates = to_estimates(costs)

    payload = None
    if value and (payload := await request._payload()) is None:
        value = UNACCEPTABLE_KEY
    key = pb.Key(
        namespace=settings.namespace,
        scope=fit(scope),
        value=value,
        method=request.method,
        path=request._target(),
    )
    present = {name: fit(value) for name, value in attributes.items() if value}
    reserve = pb.ReserveRequest(key=key, payload=payload, attributes=present, costs=estimates)
    return settings.receipts._resuming(reserve) if settings.receipts else reserve


async def ask(function: FromRequest[T], request: Request) -> T:
    result = function(request)
    return await result if inspect.isawaitable(result) else result
