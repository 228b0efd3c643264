"""Starts the edges. Each gives the address and the Host header that have a set of options."""

import json
import os
import subprocess
import sys
from pathlib import Path

from processes import Server, free_addresses

FOLDER = Path(__file__).parent

APPLICATIONS = {
    "asgi": [sys.executable, FOLDER / "apps/asgi.py"],
    "django": [sys.executable, FOLDER / "apps/wsgi.py", "django"],
    "flask": [sys.executable, FOLDER / "apps/wsgi.py", "flask", "--preload"],
    "express": ["node", FOLDER / "apps/express.js"],
    "net-http": ["env", "GORACE=halt_on_error=1", FOLDER / "../../target/go/httpapp"],
    "spring": [FOLDER / "../../scripts/java", "semel.testing.ScenarioApplication"],
}
EDGES = ["gateway", *APPLICATIONS]


def lacks(edge):
    """What a scenario's `needs` may name and this edge's platform does not have."""
    if edge != "express":
        return set()
    has_zstd = subprocess.check_output(["node", "--print", "'zstdDecompress' in zlib"], text=True)
    return set() if json.loads(has_zstd) else {"zstd"}


class Application:
    """One process, with a middleware for each set of options."""

    def __init__(self, processes, name, folder, all_options):
        [self.address] = free_addresses(1)
        self.all_options = all_options
        hosts = {f"edge-{number}": options for number, options in enumerate(all_options)}
        port = int(self.address.rpartition(":")[2])
        (folder / "app.json").write_text(json.dumps({"port": port, "hosts": hosts}))
        url = f"http://{self.address}"
        server = Server([*APPLICATIONS[name], folder], url, f"{url}/ready")
        server.environment = {"PYTHONPATH": os.environ["PYTHONPATH"]}
        processes.start(server)

    def having(self, options):
        return self.address, f"edge-{self.all_options.index(options)}"


class Gateways:
    """A gateway for each set of options, in front of one Express application."""

    def __init__(self, processes, folder):
        self.processes = processes
        self.upstream = Application(processes, "express", folder, []).address
        self.started = {}

    def having(self, options):
        flags = (f"--upstream=http://{self.upstream}", *to_flags(options))
        if flags not in self.started:
            self.started[flags] = self.processes.semel("gateway", *flags)
        return self.started[flags].url.removeprefix("http://"), "api"


def to_flags(options):
    for name, value in options.items():
        if isinstance(value, dict):
            yield from (f"--{name}={key}={item}" for key, item in value.items())
        else:
            yield f"--{name}" if value is True else f"--{name}={value}"
