"""Stripe's own SDK retries by itself, with one key. Behind the gateway the API runs once."""

import json
import os
import socket
import subprocess
import tempfile
import threading
import unittest
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, ThreadingTCPServer

import requests
import stripe
from stripe._base_address import BaseAddresses

PATIENCE = 60
LOOPBACK = "127.0.0.1"

stripe.enable_telemetry = False


class Api(ThreadingHTTPServer):
    """Makes a payout for every POST, and answers once `may_answer` is set."""

    def __init__(self):
        super().__init__((LOOPBACK, 0), MakePayout)
        self.payouts = []
        self.has_begun = threading.Event()
        self.may_answer = threading.Event()


class MakePayout(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.payouts.append(self.rfile.read(int(self.headers["Content-Length"])))
        payout = {"id": f"po_{len(self.server.payouts)}", "object": "payout"}
        self.server.has_begun.set()
        self.server.may_answer.wait(PATIENCE)
        with suppress(ConnectionError):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(payout).encode())

    def log_message(self, *_):
        pass


class Network(ThreadingTCPServer):
    """Carries requests. The first connections meet a fault each, in place of their answer."""

    daemon_threads = True

    def __init__(self, port, faults):
        super().__init__((LOOPBACK, 0), Carry)
        self.far_port = port
        self.faults = faults


class Carry(BaseRequestHandler):
    def handle(self):
        near = self.request
        fault = self.server.faults.pop(0) if self.server.faults else None
        with socket.create_connection((LOOPBACK, self.server.far_port)) as far:
            threading.Thread(target=copy, args=(near, far), daemon=True).start()
            if fault:
                fault(far)
                hang_up(far)
                hang_up(near)
            else:
                copy(far, near)


def copy(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    hang_up(target)


def hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def lose_the_answer(far):
    far.recv(1)


class Retries(unittest.TestCase):
    def setUp(self):
        self.api = self.serve(Api())
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        ledger = self.semel("gRPC", "serve", f"--data-dir={folder.name}")
        self.gateway = self.semel(
            "HTTP",
            "gateway",
            f"--ledger=http://{LOOPBACK}:{ledger}",
            f"--upstream=http://{LOOPBACK}:{self.api.server_port}",
            "--scope=header:Authorization",
        )
        self.session = requests.Session()
        self.session.trust_env = False
        self.addCleanup(self.session.close)
        self.wait_for_the_ledger()

    def wait_for_the_ledger(self):
        url = f"http://{LOOPBACK}:{self.gateway}"
        answers = (self.session.get(url, headers={"Authorization": "x"}) for _ in range(30))
        self.assertTrue(any(answer.status_code != 503 for answer in answers))

    def serve(self, server):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return server

    def semel(self, purpose, *arguments):
        """Starts a command, and returns its port."""
        ports = [f"--listen={LOOPBACK}:0", f"--ops-listen={LOOPBACK}:0"]
        process = subprocess.Popen(
            [os.environ["SEMEL_BINARY"], *arguments, *ports],
            env={"SEMEL_LOG": "error"},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        start = f"Listening for {purpose} on"
        line = next(line for line in process.stdout if line.startswith(start))
        return int(line.rpartition(":")[2])

    def create_payout(self, port, faults, timeout=PATIENCE):
        url = f"http://{LOOPBACK}:{self.serve(Network(port, faults)).server_address[1]}"
        client = stripe.StripeClient(
            "sk_test_loopback",
            base_addresses=dict.fromkeys(BaseAddresses.__annotations__, url),
            max_network_retries=10,
            http_client=stripe.RequestsClient(timeout=timeout, session=self.session),
        )
        return client.v1.payouts.create({"amount": 95000, "currency": "eur"})

    def assert_replayed_and_run_once(self, payout):
        self.assertEqual(payout.id, "po_1")
        self.assertEqual(payout.last_response.headers["Idempotent-Replayed"], "true")
        self.assertEqual(self.api.payouts, [b"amount=95000&currency=eur"])

    def test_without_the_gateway_lost_answers_pay_three_times(self):
        self.api.may_answer.set()
        self.create_payout(self.api.server_port, [lose_the_answer] * 2)
        self.assertEqual(len(self.api.payouts), 3)

    def test_lost_answers(self):
        self.api.may_answer.set()
        payout = self.create_payout(self.gateway, [lose_the_answer] * 2)
        self.assert_replayed_and_run_once(payout)

    def test_a_connection_dropped_during_the_work(self):
        def drop_during_the_work(_):
            self.api.has_begun.wait(PATIENCE)

        faults = [drop_during_the_work, self.finish_after_the_retry]
        self.assert_replayed_and_run_once(self.create_payout(self.gateway, faults))

    def test_a_timeout(self):
        # No answer comes, so this fault ends only when the SDK gives up and hangs up.
        faults = [lose_the_answer, self.finish_after_the_retry]
        payout = self.create_payout(self.gateway, faults, timeout=2)
        self.assert_replayed_and_run_once(payout)

    def finish_after_the_retry(self, far):
        lose_the_answer(far)
        self.api.may_answer.set()


if __name__ == "__main__":
    unittest.main()
