"""Gives the unary methods of a gRPC server idempotency keys, rate limits and ceilings."""

from ._aio import AsyncSemelInterceptor
from ._sources import Call
from ._threaded import SemelInterceptor

__all__ = ["AsyncSemelInterceptor", "Call", "SemelInterceptor"]
