"""Receipts with psycopg 3. The work is given a connection that is inside a transaction."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from psycopg import AsyncConnection, Connection
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from ._database import Database, Rows, Values, from_blocking, require, to_pyformat
from ._receipts import AwaitedReceipts, BlockingReceipts

__all__ = ["AsyncReceipts", "Receipts"]

# psycopg swallows its Rollback, which would leave a response without its work.
ROLLED_BACK = "the work raised psycopg.Rollback; raise another error, or use a savepoint"


class Receipts(BlockingReceipts[Connection[Any]]):
    """`name` tells the reconciler which records are this database's, where there are several."""

    def __init__(self, pool: ConnectionPool[Any], *, name: str = "default") -> None:
        require(pool, ConnectionPool)

        @contextmanager
        def begin() -> Iterator[Connection[Any]]:
            with pool.connection() as connection, connection.transaction():
                yield connection
                return
            raise RuntimeError(ROLLED_BACK)

        def execute(connection: Connection[Any], sql: str, values: Values) -> Rows:
            with connection.cursor(row_factory=tuple_row) as cursor:
                cursor.execute(to_pyformat(sql), values)
                return cursor.fetchall() if cursor.description else []

        super().__init__(from_blocking(begin, execute), name)


class AsyncReceipts(AwaitedReceipts[AsyncConnection[Any]]):
    """`Receipts` for asyncio."""

    def __init__(self, pool: AsyncConnectionPool[Any], *, name: str = "default") -> None:
        require(pool, AsyncConnectionPool)

        @asynccontextmanager
        async def begin() -> AsyncIterator[AsyncConnection[Any]]:
            async with pool.connection() as connection, connection.transaction():
                yield connection
                return
            raise RuntimeError(ROLLED_BACK)

        async def execute(connection: AsyncConnection[Any], sql: str, values: Values) -> Rows:
            async with connection.cursor(row_factory=tuple_row) as cursor:
                await cursor.execute(to_pyformat(sql), values)
                return await cursor.fetchall() if cursor.description else []

        super().__init__(Database(begin, execute), name)
