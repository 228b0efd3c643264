"""URLs, tokens and TLS."""

import hashlib

import grpc
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from processes import eventually
from remote import Failed
from semel.v1 import ledger_pb2 as pb
from witness import PAID, count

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


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """The files of an authority, and of the certificates that it gave a replica and a caller."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    for name, identity in (("replica", "localhost"), ("caller", "payouts.example")):
        issued = authority.issue_cert(identity)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.cert")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
        (folder / f"{name}.key").write_bytes(
            key.private_bytes(*pkcs8, serialization.NoEncryption())
        )
    return folder


@pytest.fixture
def secure_url(processes, etcd, pems):
    def start(*flags):
        tls = {"cert": "replica.cert", "key": "replica.key", "client-ca": "ca"}
        tls_flags = (f"--tls-{flag}={pems / name}" for flag, name in tls.items())
        replica = processes.replica(etcd, *tls_flags, *flags)
        return replica.url.replace("http://127.0.0.1", "https://localhost")

    return start


def test_settings_that_cannot_work_are_refused_at_once(connect, ledger, pems):
    for urls, settings, complaint in [
        ([], {}, "(replica|URL)"),
        (ledger.url.removeprefix("http://"), {}, "https://"),
        (ledger.url, {"ca": pems / "ca"}, "https://"),
        (ledger.url, {"token": "two\nlines"}, "token"),
    ]:
        with pytest.raises(Failed, match=f"(?i)^other.*{complaint}"):
            connect(urls, **settings)


def test_a_token_or_a_certificate_lets_the_caller_in(connect, secure_url, pems, reserve, tmp_path):
    clients = tmp_path / "clients.toml"
    clients.write_text(entry_for("secret") + CERTIFICATE_CLIENT)
    url, ca = secure_url(f"--clients={clients}"), pems / "ca"

    # The token is as an editor on Windows would save it.
    by_token = connect(url, ca=ca, token="\ufeffsecret\r\n")
    assert by_token.complete(reserve(), PAID).outcome == pb.OUTCOME_ACQUIRED
    by_certificate = connect(url, ca=ca, cert=pems / "caller.cert", key=pems / "caller.key")
    assert by_certificate.ask(reserve()).outcome == pb.OUTCOME_REPLAYED

    for settings in ({}, {"token": "guess"}):
        error = connect(url, ca=ca, **settings).once(reserve("other")).unworked().error("ledger")
        assert (error.code, error.reason) == (grpc.StatusCode.UNAUTHENTICATED, "BAD_CREDENTIALS")


def test_each_side_checks_the_certificate_of_the_other(connect, secure_url, pems, reserve):
    url, trust = secure_url(), {"ca": pems / "ca"}
    identity = {"cert": pems / "caller.cert", "key": pems / "caller.key"}
    for settings in (trust, identity):
        connect(url, resend_for_ms=0, **settings).once(reserve()).unworked().error("ledger")
    assert connect(url, **trust, **identity).complete(reserve(), PAID).response == PAID


@pytest.mark.parametrize("is_batched", [False, True], ids=["alone", "batched"])
def test_a_commit_outlasts_a_refused_credential(
    processes, etcd, connect, witness, reserve, tmp_path, is_batched
):
    clients = tmp_path / "clients.toml"
    clients.write_text(entry_for("secret"))
    replica = processes.replica(etcd, f"--clients={clients}")
    client = connect(replica.url, token="secret")
    held = witness.acquire(reserve()) if is_batched else client.once(reserve()).work()

    clients.write_text(entry_for("a botched rotation"))
    eventually(lambda: count(replica, "semel_reloads_total", file="clients", result="applied"))
    if is_batched:
        order = client.call(pb.BatchRequest(items=[{"commit": {"token": held, "response": PAID}}]))
    else:
        order = held.finish(PAID)
    eventually(lambda: count(replica, "semel_rejections_total", reason="BAD_CREDENTIALS") >= 2)
    clients.write_text(entry_for("secret"))

    order.result()
    assert witness.record(reserve()).response == PAID
