"""A real PostgreSQL server on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psycopg

from processes import eventually, free_addresses

NOBODY = 65534


class Postgres(ExitStack):
    def __init__(self, *settings):
        super().__init__()
        programs = os.environ.get("SEMEL_TEST_POSTGRES")
        programs = Path(programs or subprocess.getoutput("pg_config --bindir"))
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="semel-postgres-"))
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            shutil.chown(folder, NOBODY, NOBODY)
            options |= {"user": NOBODY, "group": NOBODY}
        initdb = [programs / "initdb", "--no-sync", "--auth=trust", "--username=postgres"]
        subprocess.run([*initdb, "--locale=C", "--encoding=UTF8", "data"], check=True, **options)

        [self.address] = free_addresses(1)
        host, port = self.address.split(":")
        settings = ["log_min_messages=panic", "dynamic_shared_memory_type=mmap", *settings]
        command = [programs / "postgres", "-D", "data", "-k", folder, "-h", host, "-p", port]
        server = subprocess.Popen([*command, *(f"--{line}" for line in settings)], **options)
        self.callback(server.wait)
        self.callback(server.send_signal, signal.SIGQUIT)
        self.url = f"postgresql://postgres@{self.address}/postgres"
        self.connection = self.enter_context(eventually(self._connect))

    def sql(self, statement, *values):
        """Runs one statement by itself, and returns its rows."""
        cursor = self.connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None

    def _connect(self):
        with suppress(psycopg.OperationalError):
            return psycopg.connect(self.url, autocommit=True)
