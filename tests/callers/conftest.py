"""A payout API behind a gateway, for real SDKs and a real browser to call. All is on loopback."""

import json
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from processes import PATIENCE

POLICY = Path(__file__).with_name("policy.toml")


class Api(ThreadingHTTPServer):
    """Makes a payout for every POST, and answers while `may_answer` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MakePayout)
        self.payouts = []
        self.has_begun = threading.Event()
        self.may_answer = threading.Event()
        self.may_answer.set()


class MakePayout(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.payouts.append(self.rfile.read(int(self.headers["Content-Length"])))
        payout = {"id": f"po_{len(self.server.payouts)}", "object": "payout"}
        self.server.has_begun.set()
        self.server.may_answer.wait(PATIENCE)
        with suppress(ConnectionError):
            self.answer(200, {"Content-Type": "application/json"})
            self.wfile.write(json.dumps(payout).encode())

    def do_OPTIONS(self):
        wanted = self.headers["Access-Control-Request-Headers"]
        self.answer(204, {"Access-Control-Allow-Headers": wanted})

    def answer(self, status, headers):
        self.send_response(status)
        if origin := self.headers["Origin"]:
            self.send_header("Access-Control-Allow-Origin", origin)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    """Runs a server in a thread until the test ends, and gives its URL."""
    with ExitStack() as stack:

        def serve(server):
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(server.server_close)
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_address[1]}"

        yield serve


@pytest.fixture
def api(serve):
    api = Api()
    api.url = serve(api)
    yield api
    api.may_answer.set()


@pytest.fixture
def gateway(processes, api, tmp_path):
    """Starts a gateway with these flags in front of the API, and gives its URL."""
    ledger = processes.semel("serve", f"--data-dir={tmp_path / 'ledger'}", f"--policy={POLICY}")
    common = [f"--ledger={ledger.url}", f"--upstream={api.url}", "--scope=header:Authorization"]
    return lambda *flags: processes.semel("gateway", *common, *flags).url
