"""Receipts with SQLAlchemy 2. The work is given a session.

The session's own transaction is a savepoint. So work that calls `session.commit()` or
`session.rollback()` behaves as it does elsewhere, and is still committed only with its receipt.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from sqlalchemy import Connection, Engine, text
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from ._database import Database, Rows, Values, from_blocking, require
from ._receipts import AwaitedReceipts, BlockingReceipts

__all__ = ["AsyncReceipts", "Receipts"]


class _LentSession(Session):
    """Only its lender closes it. Closing would drop the work's writes, and keep their receipt."""

    def close(self) -> None:
        pass

    def reset(self) -> None:
        pass


class Receipts(BlockingReceipts[Session]):
    """`name` tells the reconciler which records are this database's, where there are several."""

    def __init__(self, engine: Engine, *, name: str = "default") -> None:
        require(engine, Engine)

        @contextmanager
        def begin() -> Iterator[Session]:
            with engine.begin() as connection:
                _require_transaction(connection)
                session = _LentSession(connection, join_transaction_mode="create_savepoint")
                try:
                    yield session
                    session.commit()
                finally:
                    Session.close(session)

        super().__init__(from_blocking(begin, _execute), name)


class AsyncReceipts(AwaitedReceipts[AsyncSession]):
    """`Receipts` for asyncio."""

    def __init__(self, engine: AsyncEngine, *, name: str = "default") -> None:
        require(engine, AsyncEngine)

        @asynccontextmanager
        async def begin() -> AsyncIterator[AsyncSession]:
            async with engine.begin() as connection:
                await connection.run_sync(_require_transaction)
                session = AsyncSession(
                    connection,
                    sync_session_class=_LentSession,
                    join_transaction_mode="create_savepoint",
                    expire_on_commit=False,
                )
                try:
                    yield session
                    await session.commit()
                finally:
                    await session.run_sync(Session.close)

        async def execute(session: AsyncSession, sql: str, values: Values) -> Rows:
            return await session.run_sync(_execute, sql, values)

        super().__init__(Database(begin, execute), name)


def _execute(session: Session, sql: str, values: Values) -> Rows:
    """Flushes the work and ends its savepoint first, so that the statement runs outside it."""
    session.commit()
    assert isinstance(session.bind, Connection)
    result = session.bind.execute(text(sql), values)
    return result.all() if result.returns_rows else []


def _require_transaction(connection: Connection) -> None:
    if getattr(connection.connection.dbapi_connection, "autocommit", False):
        raise ValueError("receipts need a transaction, which an AUTOCOMMIT engine does not have")
