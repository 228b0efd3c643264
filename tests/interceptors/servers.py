"""Starts each language's server, with an interceptor for each set of options."""

import json
import os
import socket
import sys
from pathlib import Path

from processes import Server, free_addresses

FOLDER = Path(__file__).parent

SERVERS = {
    "python-threads": [sys.executable, FOLDER / "apps/python.py", "threads"],
    "python-aio": [sys.executable, FOLDER / "apps/python.py", "aio"],
    "go": ["env", "GORACE=halt_on_error=1", FOLDER / "../../target/go/grpcserver"],
    "java": [FOLDER / "../../scripts/java", "semel.testing.PaymentsServer"],
    "tonic": [FOLDER.parents[1] / "target/debug/examples/client-driver"],
}


class Payments(Server):
    """One process, with a port for each set of options."""

    def __init__(self, name, folder, all_options):
        super().__init__([*SERVERS[name], folder], None, None)
        self.environment = {"PYTHONPATH": os.environ["PYTHONPATH"]}
        self.folder = folder
        self.all_options = [it for n, it in enumerate(all_options) if it not in all_options[:n]]
        self.ports = [int(it.rpartition(":")[2]) for it in free_addresses(len(self.all_options))]
        pairs = zip(self.ports, self.all_options, strict=True)
        entries = [{"port": port, "options": options} for port, options in pairs]
        (folder / "servers.json").write_text(json.dumps(entries))

    def is_ready(self):
        assert self.process.poll() is None, f"{self.command} has exited"
        return all(map(is_listening, reversed(self.ports)))

    def having(self, options):
        return f"127.0.0.1:{self.ports[self.all_options.index(options)]}"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
