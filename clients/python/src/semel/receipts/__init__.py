"""Exactly once with your own PostgreSQL database. docs/reference/receipts.md has the protocol.

Take `Receipts` from the module for your library: `semel.receipts.psycopg`,
`semel.receipts.sqlalchemy` or `semel.receipts.django`.
"""

from ._reconcile import Reconciled
from ._sql import MIGRATION

__all__ = ["MIGRATION", "Reconciled"]
