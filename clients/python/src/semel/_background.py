"""The event loop, on a thread of its own, from which every call to the ledger is made.

Both clients only wait for its results. So work that blocks its own thread or loop keeps its hold,
and a caller that is cancelled or interrupted does not take a Commit down with it.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_starting = threading.Lock()
# By process, since a thread does not survive a fork.
_loops: dict[int, asyncio.AbstractEventLoop] = {}
# A loop keeps only weak references to its tasks.
_jobs: set[Future[None]] = set()


def start(job: Awaitable[T]) -> Future[T]:
    """Runs the job to its end, in the caller's context, which holds the current trace."""
    result: Future[T] = promise()
    running = asyncio.run_coroutine_threadsafe(fulfil(result, job), _loop())
    _jobs.add(running)
    running.add_done_callback(_jobs.discard)
    return result


def promise() -> Future[T]:
    """A future that those who wait for it cannot cancel."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    return future


async def fulfil(result: Future[T], job: Awaitable[T]) -> None:
    try:
        result.set_result(await job)
    except Exception as error:
        result.set_exception(error)


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="semel", daemon=True).start()
        return loop
