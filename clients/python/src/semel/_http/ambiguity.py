"""Refuses a request that the application might route otherwise than the policy does.

Such a request could pass as exempt, slip a limit, or run again under a second spelling.
"""

import re
from urllib.parse import parse_qsl, unquote

from .headers import Headers
from .refusal import Refusal

# To CGI and WSGI, any punctuation in a header's name is the same.
METHOD_OVERRIDE = re.compile(r"x[\W_](http[\W_]method([\W_]override)?|method[\W_]override)")
# Servlet containers drop `;parameters` before they resolve dots.
DOT_SEGMENT_OR_NUL = re.compile(r"[/\\]\.\.?(\Z|[/\\;])|\x00")
NORMALISED_BY_SOME = re.compile(r"//|;|\\|%2f|%5c", re.IGNORECASE)


def check_path(raw_path: str, allow_ambiguous: bool) -> None:
    if not raw_path.startswith("/"):
        raise Refusal.ambiguous("The path must start with a slash.")
    if DOT_SEGMENT_OR_NUL.search(unquote(raw_path)):
        raise Refusal.ambiguous("The path must not have a dot segment or a NUL.")
    if not allow_ambiguous and NORMALISED_BY_SOME.search(raw_path):
        what = "a doubled or encoded slash, a backslash or a semicolon"
        raise Refusal.ambiguous(f"The path must not have {what}.")


def check_method(method: str, headers: Headers, query: str, allow_ambiguous: bool) -> None:
    overrides = [(name, value) for name, value in headers if METHOD_OVERRIDE.fullmatch(name)]
    if not allow_ambiguous:
        overrides += [(name, value) for name, value in parse_qsl(query) if name == "_method"]
    for name, value in overrides:
        if value.upper() != method.upper():
            raise Refusal.ambiguous(f"Send the real method, in place of {name}.")
