"""A payout API that knows nothing of Semel: every POST that reaches it sends money.

Usage: python3 api.py [PORT [STATEMENT]]

Each payout is added to the file STATEMENT, which stands for the bank's own records and outlives
this process. A request with the header `X-Crash` ends the process after the money has been sent.
"""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BANK_SECONDS = 2


class Bank:
    def __init__(self, statement: Path | None) -> None:
        self.statement = statement
        self.lock = threading.Lock()
        lines = statement.read_text().splitlines() if statement and statement.exists() else []
        self.payouts: list[dict[str, object]] = [json.loads(line) for line in lines]

    def send(self, amount: object, to: object) -> dict[str, object]:
        time.sleep(BANK_SECONDS)
        with self.lock:
            payout = {"id": f"po_{len(self.payouts) + 1}", "amount": amount, "to": to}
            self.payouts.append(payout)
            if self.statement:
                with self.statement.open("a") as statement:
                    print(json.dumps(payout), file=statement)
        return payout


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != "/payouts":
            return self.refuse(404, "not_found")
        self.reply(200, {"payouts": bank.payouts})

    def do_POST(self) -> None:
        if self.path != "/payouts":
            return self.refuse(404, "not_found")
        try:
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            amount, to = order["amount"], order["to"]
        except (KeyError, TypeError, ValueError):
            return self.refuse(400, "amount_and_to_required")
        payout = bank.send(amount, to)
        if "X-Crash" in self.headers:
            os._exit(1)
        self.reply(201, payout)

    def refuse(self, status: int, code: str) -> None:
        self.reply(status, {"error": {"code": code}})

    def reply(self, status: int, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
    bank = Bank(Path(sys.argv[2]) if len(sys.argv) > 2 else None)
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(f"Listening for HTTP on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
