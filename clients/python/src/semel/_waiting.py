"""Lets a rule be written once, as a coroutine, for callers that block and for callers that await.

For a caller that blocks, the coroutine never suspends, so `finish` runs it without an event loop.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from ._errors import NotCommitted

T = TypeVar("T")
Subject = TypeVar("Subject")

# The seconds that an answer waits for its Commit, Release or Settle, which then goes on without it.
ENDING_PATIENCE = 5


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise TypeError("blocking code was given a function that needs an event loop")


async def ask(function: Callable[[Subject], T | Awaitable[T]], subject: Subject) -> T:
    """Calls a user's function, which may be async."""
    result = function(subject)
    return await result if inspect.isawaitable(result) else result


def wait_for_ending(ending: Future[None]) -> None:
    """A failed Commit is logged, and the caller still gets what the work answered."""
    with suppress(TimeoutError, NotCommitted):
        ending.result(ENDING_PATIENCE)


async def await_ending(ending: Future[None]) -> None:
    """See `wait_for_ending`."""
    with suppress(TimeoutError, NotCommitted):
        await asyncio.wait_for(asyncio.wrap_future(ending), ENDING_PATIENCE)
