"""Where a call's key, scope, attributes and costs come from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from .._text import listed
from ._answers import TEXT_NAME, Refusal

INTEGERS = {Field.CPPTYPE_INT32, Field.CPPTYPE_INT64, Field.CPPTYPE_UINT32, Field.CPPTYPE_UINT64}


@dataclass(frozen=True)
class Call:
    """What the interceptor's functions are given."""

    method: str
    """The full name, such as "/pay.v1.Payments/Pay"."""
    request: Any
    """The request's message."""
    context: Any
    """The server's context, which has the peer and its certificate."""

    def metadata(self, name: str) -> str | None:
        """The text under a name. A call that has different values for the name is refused."""
        name = name.lower()
        found = {value for key, value in self.context.invocation_metadata() or () if key == name}
        if len(found) > 1:
            raise Refusal.ambiguous(name)
        return next(iter(found), None)


class Sources:
    """A list, of which the first that is present and not empty wins."""

    # Whether a number that is 0 counts as a value.
    _takes_zero = True

    def __init__(self, written: str | Iterable[str]) -> None:
        parts = [source.partition(":") for source in listed(written)]
        if not parts:
            raise ValueError("a list of sources cannot be empty")
        self._sources = [self._source(kind, argument) for kind, _, argument in parts]

    def __call__(self, call: Call) -> str | None:
        return next(filter(None, (source(call) for source in self._sources)), None)

    def _source(self, kind: str, argument: str) -> Callable[[Call], str | None]:
        if kind == "metadata" and TEXT_NAME.fullmatch(argument.lower()):
            return lambda call: call.metadata(argument)
        if kind == "field" and all(map(str.isidentifier, path := argument.split("."))):
            return lambda call: self._field(call.request, path)
        if kind == "const" and argument:
            return lambda _: argument
        raise ValueError(f"'{kind}:{argument}' is none of metadata:NAME, field:PATH and const:TEXT")

    def _field(self, value: Any, path: list[str]) -> str | None:
        kind = value.DESCRIPTOR
        for name in path:
            field = kind and kind.fields_by_name.get(name)
            if not field or field.is_repeated or (field.has_presence and not value.HasField(name)):
                return None
            value, kind = getattr(value, name), field.message_type
        if not (value or self._takes_zero):
            return None
        if field.enum_type and (named := field.enum_type.values_by_number.get(value)):
            return str(named.name)
        is_text = isinstance(value, str) or field.enum_type or field.cpp_type in INTEGERS
        return str(value) if is_text else None


class ScopeSources(Sources):
    """Every caller who forgot a numeric field would share the value 0."""

    _takes_zero = False


class KeySources(ScopeSources):
    def _source(self, kind: str, argument: str) -> Callable[[Call], str | None]:
        if kind == "const":
            raise ValueError("const cannot be a key's source: different calls would share it")
        return super()._source(kind, argument)
