"""A payout API that knows nothing of Semel: every POST that reaches it sends money.

Usage: python3 api.py [PORT]
"""

import json
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BANK_SECONDS = 2

payouts: list[dict[str, object]] = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != "/payouts":
            return self.refuse(404, "not_found")
        self.reply(200, {"payouts": payouts})

    def do_POST(self) -> None:
        if self.path != "/payouts":
            return self.refuse(404, "not_found")
        try:
            order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            payout_id = f"po_{uuid.uuid4().hex[:8]}"
            payout = {"id": payout_id, "amount": order["amount"], "to": order["to"]}
        except (KeyError, TypeError, ValueError):
            return self.refuse(400, "amount_and_to_required")
        time.sleep(BANK_SECONDS)
        payouts.append(payout)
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
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(f"Listening for HTTP on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
