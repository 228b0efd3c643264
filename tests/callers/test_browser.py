"""A page in real Chromium calls the API from another origin, through the gateway."""

import json
import os
import signal
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

import pytest

from processes import PATIENCE

LIMITS = "RateLimit RateLimit-Policy"


class Shop(BaseHTTPRequestHandler):
    """Serves the page, which posts back what it could see."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(Path(__file__).with_name("page.html").read_bytes())

    def do_POST(self):
        self.server.seen.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def log_message(self, *_):
        pass


@pytest.fixture
def shop(serve):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
    server.seen = SimpleQueue()
    server.origin = serve(server)
    return server


@pytest.fixture
def visit(shop, tmp_path):
    def visit(gateway_url):
        command = [
            os.environ.get("SEMEL_TEST_CHROMIUM", "chromium"),
            "--headless",
            f"--user-data-dir={tmp_path / 'profile'}",
            # The browser can reach nothing but loopback.
            "--no-proxy-server",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            # Chromium has no sandbox for root, and refuses to start without being told so.
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            f"{shop.origin}/?gateway={gateway_url}",
        ]
        with subprocess.Popen(command, start_new_session=True) as browser:
            try:
                return shop.seen.get(timeout=PATIENCE)
            finally:
                os.killpg(browser.pid, signal.SIGKILL)

    return visit


def test_a_listed_page_reads_replays_refusals_and_their_headers(shop, visit, gateway):
    assert visit(gateway("--namespace=shop", f"--cors-origins={shop.origin}")) == [
        f"200 po_1 {LIMITS}",
        f"200 po_1 Idempotent-Replayed {LIMITS}",
        f"409 idempotency_conflict {LIMITS}",
        "401 unauthenticated",
        f"200 po_2 {LIMITS}",
        f"429 rate_limited {LIMITS} Retry-After",
    ]


def test_another_page_reads_only_what_the_api_lets_it(visit, gateway):
    seen = visit(gateway("--namespace=shop", "--cors-origins=https://shop.example"))
    assert seen == ["200 po_1", "200 po_1", "blocked", "blocked", "200 po_2", "blocked"]
