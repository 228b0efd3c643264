"""What the protocol needs of a database library.

The protocol is written once, as coroutines. With a blocking library they never suspend, so
`_waiting.finish` runs them without an event loop.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

Transaction = TypeVar("Transaction")
Values = Mapping[str, object]
Rows = Sequence[Sequence[Any]]

# A serialization failure, a deadlock, and a lock that was not granted in time.
LOST_RACE = {"40001", "40P01"}
LOCK_TIMEOUT = "55P03"


class Database(NamedTuple, Generic[Transaction]):
    begin: Callable[[], AbstractAsyncContextManager[Transaction]]
    """A new transaction, which commits unless its block raises."""
    execute: Callable[[Transaction, str, Values], Awaitable[Rows]]


def from_blocking(
    begin: Callable[[], AbstractContextManager[Transaction]],
    execute: Callable[[Transaction, str, Values], Rows],
) -> Database[Transaction]:
    @asynccontextmanager
    async def begin_async() -> AsyncIterator[Transaction]:
        with begin() as transaction:
            yield transaction

    async def execute_async(transaction: Transaction, sql: str, values: Values) -> Rows:
        return execute(transaction, sql, values)

    return Database(begin_async, execute_async)


def require(value: object, kind: type) -> None:
    """Catches a blocking object where one for asyncio is needed, and the reverse."""
    if not isinstance(value, kind):
        raise TypeError(f"these receipts need {kind.__name__}, not {type(value).__name__}")


@cache
def to_pyformat(sql: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", sql)


def sqlstate(error: BaseException | None) -> str | None:
    """SQLAlchemy and Django raise their own errors from the driver's."""
    while error:
        if state := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return str(state)
        error = error.__cause__
    return None
