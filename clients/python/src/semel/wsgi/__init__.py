"""Gives a WSGI application `Idempotency-Key`, rate limits and ceilings, by the gateway's rules."""

from ._middleware import SemelMiddleware
from ._request import Request

__all__ = ["Request", "SemelMiddleware"]
