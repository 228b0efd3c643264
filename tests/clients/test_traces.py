"""The caller's trace, as the ledger's own spans show it."""

import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from processes import eventually
from witness import PAID


class Export(BaseHTTPRequestHandler):
    """Takes OTLP over HTTP, and notes the trace id and the name of each span."""

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"]))
        for resource in field(request, 1):
            for span in (span for scope in field(resource, 2) for span in field(scope, 2)):
                self.server.spans.add((field(span, 1)[0].hex(), field(span, 5)[0].decode()))
        self.send_response_only(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


def field(message, number):
    """The values of a field, which spares a dependency on OTLP's stubs."""
    fields = UnknownFieldSet(Empty.FromString(message))
    return [found.data for found in fields if found.field_number == number]


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Export) as collector:
        collector.spans = set()
        threading.Thread(target=collector.serve_forever, args=[0.02]).start()
        yield collector
        collector.shutdown()


def test_every_call_carries_its_callers_trace(
    processes, etcd, collector, connect, witness, reserve
):
    replica = processes.replica(etcd)
    replica.kill()
    replica.environment = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://127.0.0.1:{collector.server_port}/v1/traces",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }
    replica.start()
    client, expected = connect(replica.url), set()

    for ending in ("Commit", "Release"):
        trace = secrets.token_hex(16)
        work = client.once(reserve(ending), traceparent=f"00-{trace}-{'1' * 16}-01").work()
        work.checkpoint(1).result()
        if ending == "Commit":
            work.finish(PAID).result()
        else:
            work.fail("error").error("work")
        assert witness.record(reserve(ending)).trace_id == trace
        expected |= {(trace, f"semel.v1.Ledger/{call}") for call in ("Reserve", "Extend", ending)}
    eventually(lambda: expected <= collector.spans)
