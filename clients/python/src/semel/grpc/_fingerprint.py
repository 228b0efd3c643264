"""The fingerprint of a message's meaning. docs/reference/interceptors.md has its rules."""

import hashlib
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from operator import itemgetter
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

MAX_LEVELS = 100
# Reading an Any copies its message, so only a few may be nested.
LEVELS_OF_ANY = 10

# Protobuf's wire types.
VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)

# A field's number, its wire type, and its value without any tag or length.
Written = tuple[int, int, bytes]


class TooDeep(Exception):
    def __str__(self) -> str:
        return f"The request is nested more than {MAX_LEVELS} levels deep."


def fingerprint(request: Message) -> bytes:
    return hashlib.sha256(_Writer(request.DESCRIPTOR.file).message(request, 1)).digest()


class _Writer:
    """Writes canonical forms for a request that this file declares."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def message(self, message: Message, level: int) -> bytes:
        _check_depth(level)
        fields: dict[Any, Any] = dict(message.ListFields())
        if message.DESCRIPTOR.full_name == "google.protobuf.Any":
            packed = message.DESCRIPTOR.fields_by_name["value"]
            fields[packed] = self._unpacked(message, level + LEVELS_OF_ANY)
        known = [it for field, value in fields.items() for it in self._field(field, value, level)]
        return _join([*known, *_unknown(UnknownFieldSet(message), level)])

    def _field(self, field: Any, value: Any, level: int) -> Iterator[Written]:
        if field.message_type and field.message_type.GetOptions().map_entry:
            entries = (self._entry(field.message_type, key, value[key], level) for key in value)
            yield from ((field.number, DELIMITED, entry) for entry in sorted(entries))
        elif field.is_repeated and field.type in NUMBERS:
            _, write = NUMBERS[field.type]
            yield field.number, DELIMITED, b"".join(map(write, value))
        elif field.is_repeated:
            yield from (self._value(field, item, level) for item in value)
        elif field.has_presence or value:
            yield self._value(field, value, level)

    def _entry(self, entry: Any, key: Any, value: Any, level: int) -> bytes:
        keys, values = entry.fields
        return _join([self._value(keys, key, level), self._value(values, value, level)])

    def _value(self, field: Any, value: Any, level: int) -> Written:
        if field.type in NUMBERS:
            wire_type, write = NUMBERS[field.type]
            return field.number, wire_type, write(value)
        if field.message_type:
            wire_type = START_GROUP if field.type == Field.TYPE_GROUP else DELIMITED
            return field.number, wire_type, self.message(value, level + 1)
        # A proto2 string that is not UTF-8 comes as bytes.
        return field.number, DELIMITED, value.encode() if isinstance(value, str) else value

    def _unpacked(self, packed: Any, level: int) -> bytes:
        """The canonical form of the message in an Any, or else its bytes as they came."""
        try:
            kind = self._file.pool.FindMessageTypeByName(packed.type_url.rpartition("/")[2])
            if kind.file.name in _imported(self._file):
                return self.message(GetMessageClass(kind).FromString(packed.value), level)
        except (KeyError, DecodeError):
            pass
        return bytes(packed.value)


@cache
def _imported(file: Any) -> frozenset[str]:
    """The names of the file and of all that it imports, directly or not."""
    return frozenset([file.name]).union(*map(_imported, file.dependencies))


def _check_depth(level: int) -> None:
    """Protobuf's parser bounds the depth of one message, but a chain of Anys is many messages."""
    if level > MAX_LEVELS:
        raise TooDeep


def _unknown(fields: Any, level: int) -> Iterator[Written]:
    _check_depth(level)
    for field in fields:
        value = field.data
        if field.wire_type == START_GROUP:
            value = _join(_unknown(value, level + 1))
        elif field.wire_type != DELIMITED:
            value = UNKNOWN_NUMBERS[field.wire_type](value)
        yield field.field_number, field.wire_type, value


def _join(fields: Iterable[Written]) -> bytes:
    parts = []
    for number, wire_type, value in sorted(fields, key=itemgetter(0, 1)):
        parts.append(_varint(number << 3 | wire_type))
        if wire_type == DELIMITED:
            parts.append(_varint(len(value)))
        parts.append(value)
        if wire_type == START_GROUP:
            parts.append(_varint(number << 3 | END_GROUP))
    return b"".join(parts)


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    written = bytearray()
    while number > 0x7F:
        written.append(number & 0x7F | 0x80)
        number >>= 7
    written.append(number)
    return bytes(written)


def _zigzag(number: int) -> bytes:
    return _varint(number << 1 ^ number >> 63)


def _floating(layout: str, nan: str) -> Callable[[float], bytes]:
    nan_bytes = bytes.fromhex(nan)[::-1]
    return lambda number: nan_bytes if math.isnan(number) else struct.pack(layout, number or 0.0)


NUMBERS: dict[int, tuple[int, Callable[[Any], bytes]]] = {
    Field.TYPE_BOOL: (VARINT, _varint),
    Field.TYPE_ENUM: (VARINT, _varint),
    Field.TYPE_INT32: (VARINT, _varint),
    Field.TYPE_INT64: (VARINT, _varint),
    Field.TYPE_UINT32: (VARINT, _varint),
    Field.TYPE_UINT64: (VARINT, _varint),
    Field.TYPE_SINT32: (VARINT, _zigzag),
    Field.TYPE_SINT64: (VARINT, _zigzag),
    Field.TYPE_FIXED32: (FIXED32, struct.Struct("<I").pack),
    Field.TYPE_FIXED64: (FIXED64, struct.Struct("<Q").pack),
    Field.TYPE_SFIXED32: (FIXED32, struct.Struct("<i").pack),
    Field.TYPE_SFIXED64: (FIXED64, struct.Struct("<q").pack),
    Field.TYPE_FLOAT: (FIXED32, _floating("<f", nan="7fc00000")),
    Field.TYPE_DOUBLE: (FIXED64, _floating("<d", nan="7ff8000000000000")),
}
UNKNOWN_NUMBERS = dict(
    NUMBERS[kind] for kind in (Field.TYPE_UINT64, Field.TYPE_FIXED32, Field.TYPE_FIXED64)
)
