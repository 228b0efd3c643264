"""The options that the ASGI and WSGI middlewares share, as given and as checked."""

from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Any, Generic, TypeVar

from .._text import listed
from .address import Network
from .cors import Cors
from .costs import Estimates
from .endings import Endings, Statuses
from .refusal import ErrorFormat, Wording
from .sources import KeySources, Sources

KEY_HEADER = "Idempotency-Key"

T = TypeVar("T")
Request = TypeVar("Request")
FromRequest = Callable[[Request], T | Awaitable[T]]
SourcesByName = Mapping[str, str | Iterable[str]]


@dataclass(frozen=True)
class Rules:
    only: FromRequest[Any, bool]
    namespace: str
    key: KeySources
    scope: Sources | FromRequest[Any, str | None]
    attributes: dict[str, Sources] | FromRequest[Any, Mapping[str, str | None]]
    costs: Estimates | FromRequest[Any, Mapping[str, int | None]] | None
    trusted_proxies: Sequence[Network]
    allow_ambiguous_paths: bool
    endings: Endings
    pass_when_down: Container[str]
    cors: Cors
    wording: Wording
    max_body_bytes: int

    @property
    def reads_body(self) -> bool:
        attributes = self.attributes.values() if isinstance(self.attributes, dict) else ()
        lists = [self.key, self.scope, self.costs, *attributes]
        return any(isinstance(it, Sources | Estimates) and it.reads_body for it in lists)


@dataclass(eq=False, kw_only=True)
class Options(Generic[Request]):
    scope: str | Iterable[str] | FromRequest[Request, str | None]
    """Whose key it is: sources or a function. A request for which this is empty gets 401."""
    attributes: SourcesByName | FromRequest[Request, Mapping[str, str | None]] = lambda _: {}
    """What limits and ceilings count by or test: sources by name, or a function."""
    costs: SourcesByName | FromRequest[Request, Mapping[str, int | None]] | None = None
    """The estimates for limits with a named cost: sources by name, or a function."""
    only: FromRequest[Request, bool] = lambda _: True
    """Which requests to protect. The ledger hears nothing of the others."""
    namespace: str = "default"
    key: str | Iterable[str] | None = None
    """The key's sources, such as "json:/id", in place of `key_header`."""
    key_header: str = KEY_HEADER
    trusted_proxies: str | Iterable[str] = ()
    """The networks whose X-Forwarded-For the source `address` believes."""
    allow_ambiguous_paths: bool = False
    free_statuses: Statuses = (307, 308, 401, 403, 408, 425, 429)
    abandon_statuses: Statuses = range(500, 600)
    pass_when_down: str | Container[str] = ()
    """The methods that pass, without a key and without limits, while the ledger is down."""
    cors_origins: str | Iterable[str] = ()
    """The origins, or "*", whose pages may read refusals and replays."""
    error_format: ErrorFormat = "envelope"
    problem_type: str = "about:blank"
    retry_header: str | None = None
    """A header that says, on the middleware's own refusals, whether a retry can help."""
    max_body_bytes: int = 10 << 20
    client_timeout: float = 75
    """How long a client may take to send a buffered body, and in ASGI to read a replay."""
    drain_timeout: float = 75
    """How long a shutdown waits for requests whose clients have gone, and for their Commits."""

    def __post_init__(self) -> None:
        if self.key is not None and self.key_header != KEY_HEADER:
            raise ValueError("give key or key_header, not both")
        if not self.client_timeout > 0:
            raise ValueError("client_timeout must be above 0 seconds")
        attributes, costs, methods = self.attributes, self.costs, self.pass_when_down
        if isinstance(methods, Iterable):
            methods = [method.upper() for method in listed(methods)]
        self._rules = Rules(
            only=self.only,
            namespace=self.namespace,
            key=KeySources(f"header:{self.key_header}" if self.key is None else self.key),
            scope=self.scope if callable(self.scope) else Sources(self.scope),
            attributes=attributes if callable(attributes) else _by_name(attributes),
            costs=Estimates(costs) if isinstance(costs, Mapping) else costs,
            trusted_proxies=[ip_network(it, strict=False) for it in listed(self.trusted_proxies)],
            allow_ambiguous_paths=self.allow_ambiguous_paths,
            endings=Endings(self.free_statuses, self.abandon_statuses),
            pass_when_down=methods,
            cors=Cors(listed(self.cors_origins)),
            wording=Wording(self.error_format, self.problem_type, self.retry_header),
            max_body_bytes=self.max_body_bytes,
        )


def _by_name(attributes: SourcesByName) -> dict[str, Sources]:
    return {name: Sources(sources) for name, sources in attributes.items()}
