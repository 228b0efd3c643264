"""Headers as pairs of text, with names in lower case and one character for each byte."""

import re
from collections.abc import Container

Headers = list[tuple[str, str]]

NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def values(headers: Headers, name: str) -> list[str]:
    return [value for other, value in headers if other == name]


def items(headers: Headers, name: str) -> list[str]:
    """The items of a comma-separated header, over all its lines and in lower case."""
    found = (item.strip(" \t") for line in values(headers, name) for item in line.split(","))
    return [item.lower() for item in found if item]


def without(headers: Headers, names: Container[str]) -> Headers:
    return [(name, value) for name, value in headers if name not in names]


def varying_by(headers: Headers, name: str) -> Headers:
    return headers if name.lower() in items(headers, "vary") else [*headers, ("vary", name)]


def header_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(f"{name!r} is no header name")
    return name.lower()
