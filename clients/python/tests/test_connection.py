"""URLs, tokens, TLS, traces and forks."""

import hashlib
import subprocess
import sys

import grpc
import pytest
import trustme
from opentelemetry.sdk.trace import TracerProvider

import semel
from processes import PATIENCE, eventually
from semel.v1 import ledger_pb2 as pb
from works import PAID, never, pay

TOKEN_CLIENT = """
[[client]]
name = "by-token"
token_sha256 = "{}"
namespaces = ["default"]
"""
CERTIFICATE_CLIENT = """
[[client]]
name = "by-certificate"
certificate = "payouts.example"
namespaces = ["default"]
"""


def entry_for(token):
    return TOKEN_CLIENT.format(hashlib.sha256(token.encode()).hexdigest())


@pytest.mark.parametrize(
    ("urls", "options", "complaint"),
    [
        ([], {}, "no replica"),
        ("127.0.0.1:50051", {}, "must start with https://"),
        ("http://127.0.0.1", {"tls": grpc.ssl_channel_credentials()}, "must start with https://"),
        ("http://127.0.0.1, http://", {}, "must have a host"),
        ("http://127.0.0.1:port", {}, "Port"),
        ("http://127.0.0.1", {"token": "a\nb"}, "not printable ASCII"),
    ],
)
def test_bad_settings_are_refused_at_once(urls, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        semel.Client(urls, **options)


def test_tokens_and_certificates(processes, etcd, reserve, tmp_path):
    authority = trustme.CA()
    server, caller = authority.issue_cert("127.0.0.1"), authority.issue_cert("payouts.example")
    files = {
        "clients": (entry_for("secret") + CERTIFICATE_CLIENT).encode(),
        "tls-cert": server.cert_chain_pems[0].bytes(),
        "tls-key": server.private_key_pem.bytes(),
        "tls-client-ca": authority.cert_pem.bytes(),
    }
    for flag, content in files.items():
        (tmp_path / flag).write_bytes(content)
    replica = processes.replica(etcd, *(f"--{flag}={tmp_path / flag}" for flag in files))

    def once(work, *pems, **options):
        tls = grpc.ssl_channel_credentials(*(pem.bytes() for pem in pems)) if pems else None
        with semel.Client(replica.url.replace("http", "https"), tls=tls, **options) as client:
            return client.once(reserve(), work).outcome

    trusted, identity = authority.cert_pem, (caller.private_key_pem, caller.cert_chain_pems[0])
    assert once(pay, trusted, token="\ufeffsecret\r\n") == pb.OUTCOME_ACQUIRED
    assert once(never, trusted, *identity) == pb.OUTCOME_REPLAYED
    with pytest.raises(semel.NotReserved, match="BAD_CREDENTIALS"):
        once(never, trusted, token="guess")
    with pytest.raises(semel.NotReserved, match="UNAVAILABLE"):
        once(never, token="secret", resend_for=0)


def test_a_commit_outlasts_a_botched_rotation(processes, etcd, connect, reserve, tmp_path):
    clients = tmp_path / "clients.toml"
    clients.write_text(entry_for("secret"))
    client = connect(processes.replica(etcd, f"--clients={clients}").url, token="secret")

    def is_locked_out():
        try:
            client.admit(pb.AdmitRequest(scope="rotation"))
        except semel.LedgerError as error:
            return error.code == grpc.StatusCode.UNAUTHENTICATED

    def botch_a_rotation(_attempt=None):
        clients.write_text(entry_for("other"))
        eventually(is_locked_out)
        # The replica takes half a second or more to apply this, so it refuses the next call.
        clients.write_text(entry_for("secret"))
        return PAID

    client.once(reserve("alone"), botch_a_rotation)
    assert client.once(reserve("alone"), never).outcome == pb.OUTCOME_REPLAYED

    [held] = client.batch(pb.BatchRequest(items=[{"reserve": reserve("batched")}])).items
    commit = pb.CommitRequest(token=held.reserve.reservation.token, response=botch_a_rotation())
    client.batch(pb.BatchRequest(items=[{"commit": commit}]))
    assert client.once(reserve("batched"), never).outcome == pb.OUTCOME_REPLAYED


def test_every_call_carries_the_current_trace(connect, network, reserve):
    def work(attempt):
        attempt.checkpoint(1)
        return PAID

    client, tracer = connect(network.url), TracerProvider().get_tracer("test")
    for key in "ab":
        with tracer.start_as_current_span("payout") as span:
            client.once(reserve(key), work)
        for method in ("Reserve", "Extend", "Commit"):
            trace_id = network.metadata[method][-1]["traceparent"].split("-")[1]
            assert int(trace_id, 16) == span.get_span_context().trace_id


def test_a_client_made_before_a_fork_works_on_both_sides(ledger):
    program = f"""
import os, semel
from semel.v1.ledger_pb2 import AdmitRequest
client = semel.Client({ledger.url!r})
if os.fork():
    os.wait()
print(client.admit(AdmitRequest(scope="forks")).admitted)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], timeout=PATIENCE)
    assert printed.split() == [b"True", b"True"]
