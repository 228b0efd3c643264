"""A real Envoy with the sample configuration, between a caller and an API. All is on loopback."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import yaml

from processes import PATIENCE, Server, eventually, free_addresses

SAMPLE = Path(__file__).parents[2] / "examples/envoy"


class Answer(BaseHTTPRequestHandler):
    """Reports that it used as many tokens as the request's X-Use says."""

    def do_POST(self):
        self.server.paths.append(self.path)
        self.send_response(200)
        if tokens := self.headers["X-Use"]:
            self.send_header("X-Tokens-Used", tokens)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Site:
    """One replica that demands a token, and the Envoys that are started in front of the API."""

    def __init__(self, processes, api, folder):
        self.processes, self.api, self.folder = processes, api, folder
        command = [os.environ["SEMEL_BINARY"], "token", "envoy", "--namespace=api", "--json"]
        made = json.loads(subprocess.check_output(command))
        self.token = made["token"]
        (folder / "clients.toml").write_text(made["entry"])
        self.ledger = processes.semel(
            "serve",
            f"--data-dir={folder / 'ledger'}",
            f"--policy={SAMPLE / 'policy.toml'}",
            f"--clients={folder / 'clients.toml'}",
        )

    def envoy(self, descriptors=None, token=None):
        """Runs the sample on free ports, with other descriptors if they are given."""
        address, admin = free_addresses(2)
        text = (SAMPLE / "envoy.yaml").read_text().replace("YOUR_TOKEN", token or self.token)
        config = yaml.safe_load(text)
        [listener] = config["static_resources"]["listeners"]
        listener["address"] = socket_address(address)
        upstreams = {"api": f"127.0.0.1:{self.api.server_port}", "semel": self.ledger.url}
        for cluster in config["static_resources"]["clusters"]:
            [host] = cluster["load_assignment"]["endpoints"][0]["lb_endpoints"]
            host["endpoint"]["address"] = socket_address(upstreams[cluster["name"]])
        config["admin"] = {"address": socket_address(admin)}
        if descriptors:
            manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
            [host] = manager["route_config"]["virtual_hosts"]
            [settings] = host["typed_per_filter_config"].values()
            settings["rate_limits"] = yaml.safe_load(descriptors)

        file = self.folder / f"envoy-{port_of(address)}.json"
        file.write_text(json.dumps(config))
        flags = ["--disable-hot-restart", "--concurrency", "2", "--log-level", "error"]
        command = [os.environ["ENVOY_BINARY"], "-c", file, *flags]
        self.processes.start(Server(command, f"http://{address}", f"http://{admin}/ready"))
        client = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=PATIENCE)
        return Envoy(self.processes.enter_context(client), admin)

    def await_calls(self, count):
        """Nobody waits for the call that Envoy makes after a response, so a test has to."""

        def calls():
            page = httpx.get(self.ledger.ready_url.replace("readyz", "metrics"), trust_env=False)
            lines = [line for line in page.text.splitlines() if line.startswith("semel_calls_")]
            return sum(float(line.split()[-1]) for line in lines if "ShouldRateLimit" in line)

        eventually(lambda: calls() >= count)


class Envoy:
    def __init__(self, client, admin):
        self.client, self.admin = client, admin

    def post(self, path="/chat", **headers):
        """Each keyword is a header, so `plan="pro"` sends `X-Plan: pro`."""
        return self.client.post(path, headers={f"x-{name}": it for name, it in headers.items()})

    def statuses(self, count, path="/chat", **headers):
        return [self.post(path, **headers).status_code for _ in range(count)]

    def statistic(self, name):
        page = httpx.get(f"http://{self.admin}/stats", trust_env=False).text
        return int(dict(line.split(": ", 1) for line in page.splitlines())[name])


def port_of(address):
    return int(address.rpartition(":")[2])


def socket_address(address):
    return {"socket_address": {"address": "127.0.0.1", "port_value": port_of(address)}}


@pytest.fixture
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), Answer) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site(processes, api, tmp_path):
    return Site(processes, api, tmp_path)
