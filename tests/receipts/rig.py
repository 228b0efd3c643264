"""The database and the workers, and the ways to stop them at a chosen moment."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from postgres import Postgres
from processes import PATIENCE, Server, eventually, free_addresses
from semel.receipts import MIGRATION

FOLDER = Path(__file__).parent

COMMANDS = {
    "python": [sys.executable, FOLDER / "workers/worker.py"],
    "node": ["node", FOLDER / "workers/worker.js"],
    "go": ["env", "GORACE=halt_on_error=1", FOLDER / "../../target/go/worker"],
    "java": [FOLDER / "../../scripts/java", "semel.testing.ReceiptsWorker"],
}
LIBRARIES = {
    "psycopg": "python",
    "psycopg-async": "python",
    "sqlalchemy": "python",
    "sqlalchemy-async": "python",
    "django": "python",
    "pg": "node",
    "database-sql": "go",
    "jdbc": "java",
}
MIDDLEWARES = {
    "asgi-psycopg-async": "python",
    "asgi-sqlalchemy": "python",
    "express": "node",
    "net-http": "go",
    "servlet": "java",
}
ADAPTERS = LIBRARIES | MIDDLEWARES
BARE = {"python-bare": "python", "node-bare": "node"}
ROLES = ["read_committed", "repeatable_read", "serializable"]

# The two locks of the trigger in schema.sql.
BEFORE_COMMIT, AFTER_COMMIT = 1, 2

HTTP = httpx.Client(trust_env=False, timeout=PATIENCE)


class Database(Postgres):
    def __init__(self, *settings):
        standby = ["synchronous_standby_names=absent", "synchronous_commit=local"]
        super().__init__("max_connections=400", *standby, *settings)
        self.sql(MIGRATION)
        self.sql((FOLDER / "schema.sql").read_text())

    def payouts(self, key):
        return [row[0] for row in self.sql("SELECT id FROM payouts WHERE key = %s", key)]

    def waiting_for(self, event):
        rows = self.sql("SELECT pid FROM pg_stat_activity WHERE wait_event = %s", event)
        return [row[0] for row in rows]

    @contextmanager
    def holding(self, key, place):
        """Holds the key's transaction. It gives a function that lists the backends held there."""
        self.sql("SELECT pg_advisory_lock(%s, hashtext(%s))", place, key)
        try:
            yield lambda: self.waiting_for("advisory" if place == BEFORE_COMMIT else "SyncRep")
        finally:
            self.sql("SELECT pg_advisory_unlock(%s, hashtext(%s))", place, key)
            for backend in self.waiting_for("SyncRep"):
                self.sql("SELECT pg_cancel_backend(%s)", backend)

    def disconnect(self, backends):
        for backend in backends:
            self.sql("SELECT pg_terminate_backend(%s, %s)", backend, PATIENCE * 1000)

    def await_contention(self):
        """Waits until an insert is waiting for another transaction's row."""
        eventually(lambda: self.waiting_for("transactionid"))


class Worker(Server):
    def __init__(self, language, database):
        [address] = free_addresses(1)
        url = f"http://{address}"
        super().__init__([*COMMANDS[language], address, database.address], url, f"{url}/ready")
        self.language = language
        self.environment = {"PYTHONPATH": os.environ["PYTHONPATH"]}

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        # The process's other threads run on until one of them has taken the signal.
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


def post(url, adapter, ledger, key, *, path="/payouts", body='{"a":1,"b":2}', **headers):
    """Returns None if the connection broke."""
    headers = {"role": ROLES[0], "adapter": adapter, "ledger": ledger, **headers}
    headers = {f"X-{name}": value for name, value in headers.items()}
    headers |= {"Idempotency-Key": key, "Content-Type": "application/json"}
    try:
        return HTTP.post(url + path, content=body, headers=headers)
    except httpx.TransportError:
        return None


def start_replica(processes, etcd, prefix, policy):
    """Replicas with different prefixes are different ledgers."""
    path = processes.folders.mktemp("policy") / "policy.toml"
    path.write_text(f"[namespace.default]\n{policy}\n")
    return processes.replica(etcd, f"--etcd-prefix=/{prefix}", policy=path)
