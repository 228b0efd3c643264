"""What the ledger is told of a request."""

from collections.abc import Mapping

from .._text import fit
from .._waiting import ask
from ..v1 import ledger_pb2 as pb
from .ambiguity import check_method, check_path
from .cors import is_preflight
from .costs import Estimates, to_estimates
from .options import Rules
from .refusal import Refusal
from .request import AnyRequest
from .sources import Facts, Sources

# Stands in for the key of a body that is over the limit. No policy accepts it, so the request
# passes only on an exempt route, where no key is looked at; sending no key would also let it pass
# where keys are optional.
UNACCEPTABLE_KEY = "body\x01too large"


async def describe(rules: Rules, request: AnyRequest) -> pb.ReserveRequest | None:
    """None for a request that the ledger hears nothing of."""
    if not request._may_be_rerouted() and not await ask(rules.only, request):
        return None
    check_method(request.method, request._headers, request._query, rules.allow_ambiguous_paths)
    check_path(request._raw_path(), rules.allow_ambiguous_paths)
    if is_preflight(request.method, request._headers):
        return None
    return await _reserve(rules, request)


async def _reserve(rules: Rules, request: AnyRequest) -> pb.ReserveRequest:
    body = await request._json_body() if rules.reads_body else b""
    facts = Facts(request._headers, request._query, request._peer, rules.trusted_proxies, body)

    # All sources are read before anything is awaited, so that no parsed body waits in memory.
    value = rules.key.find(facts)
    scope = rules.scope.find(facts) if isinstance(rules.scope, Sources) else None
    attributes: Mapping[str, str | None] = {}
    if isinstance(rules.attributes, dict):
        attributes = {name: sources.find(facts) for name, sources in rules.attributes.items()}
    costs: Mapping[str, str | int | None] = {}
    if isinstance(rules.costs, Estimates):
        costs = rules.costs.find(facts)
    del facts

    if callable(rules.scope):
        scope = await ask(rules.scope, request)
    if not scope:
        raise Refusal.no_scope()
    if callable(rules.attributes):
        attributes = await ask(rules.attributes, request)
    if callable(rules.costs):
        costs = await ask(rules.costs, request)
    estimates = to_estimates(costs)

    payload = None
    if value and (payload := await request._payload()) is None:
        value = UNACCEPTABLE_KEY
    key = pb.Key(
        namespace=rules.namespace,
        scope=fit(scope),
        value=value,
        method=request.method,
        path=request._target(),
    )
    present = {name: fit(value) for name, value in attributes.items() if value}
    return pb.ReserveRequest(key=key, payload=payload, attributes=present, costs=estimates)
