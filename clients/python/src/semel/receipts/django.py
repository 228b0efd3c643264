"""Receipts with Django. The work runs inside `atomic`, so its models need nothing more."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from ._database import Rows, Values, from_blocking, to_pyformat
from ._receipts import BlockingReceipts

__all__ = ["Receipts"]


class Receipts(BlockingReceipts[BaseDatabaseWrapper]):
    """`name` tells the reconciler which records are this database's, where there are several."""

    _can_hand_over = False

    def __init__(self, using: str = DEFAULT_DB_ALIAS, *, name: str = "default") -> None:
        @contextmanager
        def begin() -> Iterator[BaseDatabaseWrapper]:
            # An outer transaction could roll back after the ledger had been told of the work.
            # A durable block refuses to run inside one.
            if not (connections[using].in_atomic_block or transaction.get_autocommit(using)):
                raise ValueError("receipts need Django's AUTOCOMMIT, so that `atomic` commits")
            with transaction.atomic(using, durable=True):
                yield connections[using]

        def execute(connection: BaseDatabaseWrapper, sql: str, values: Values) -> Rows:
            with connection.cursor() as cursor:
                cursor.execute(to_pyformat(sql), values)
                rows: Rows = cursor.fetchall() if cursor.description else []
                return rows

        super().__init__(from_blocking(begin, execute), name)
        self._using = using

    @contextmanager
    def _around_request(self) -> Iterator[None]:
        """Django checks its connection as a request starts, and closes one that is in a
        transaction. So that check is made before and after our transaction instead."""
        connection = connections[self._using]
        connection.close_if_unusable_or_obsolete()
        connection.close_if_unusable_or_obsolete = lambda: None
        try:
            yield
        finally:
            del connection.close_if_unusable_or_obsolete
            connection.close_if_unusable_or_obsolete()
