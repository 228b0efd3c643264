"""Real etcd and `semel` processes on loopback, as a pytest plugin."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

PATIENCE = 60
POLICY = Path(__file__).with_name("policy.toml")


def eventually(condition):
    give_up = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return result


def free_addresses(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for one in sockets:
            one.bind(("127.0.0.1", 0))
        return [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]


class Server:
    def __init__(self, command, url, ready_url):
        self.command, self.url, self.ready_url = command, url, ready_url
        self.environment = {}

    def start(self):
        # The environment's SEMEL_ and ETCD_ variables would be read as flags.
        environment = {"PATH": os.environ["PATH"], "SEMEL_LOG": "warn", **self.environment}
        self.process = subprocess.Popen(self.command, env=environment, stdout=subprocess.DEVNULL)
        eventually(self.is_ready)

    def is_ready(self):
        assert self.process.poll() is None, f"{self.command} has exited"
        try:
            return httpx.get(self.ready_url, trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()


class Processes(ExitStack):
    """Starts servers, waits until each is ready, and kills them at its end."""

    def __init__(self, folders):
        super().__init__()
        self.folders = folders

    def etcd(self):
        url, peer = (f"http://{address}" for address in free_addresses(2))
        command = [
            os.environ.get("SEMEL_TEST_ETCD", "etcd"),
            f"--data-dir={self.folders.mktemp('etcd')}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--logger=zap",
            "--log-level=error",
        ]
        return self.start(Server(command, url, f"{url}/health"))

    def replica(self, etcd, *flags, policy=POLICY):
        return self.semel("serve", f"--etcd={etcd.url}", f"--policy={policy}", *flags)

    def semel(self, *arguments):
        address, ops = free_addresses(2)
        ports = [f"--listen={address}", f"--ops-listen={ops}"]
        command = [os.environ["SEMEL_BINARY"], *arguments, *ports]
        return self.start(Server(command, f"http://{address}", f"http://{ops}/readyz"))

    def start(self, server):
        self.callback(server.kill)
        server.start()
        return server


@contextmanager
def killing(*arguments, **options):
    """A `Popen` that does not outlive a failed test."""
    with subprocess.Popen(*arguments, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def processes(tmp_path_factory):
    with Processes(tmp_path_factory) as started:
        yield started


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    with Processes(tmp_path_factory) as started:
        yield started


@pytest.fixture(scope="session")
def etcd(shared):
    return shared.etcd()


@pytest.fixture(scope="session")
def ledger(shared, etcd):
    """A replica that tests share, and so must not harm."""
    return shared.replica(etcd)
