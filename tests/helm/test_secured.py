"""Releases that take everything from Secrets: one with its own etcd, and one that borrows it."""

import base64
import hashlib
import json
import secrets
import ssl

import httpx
import pytest
from kube import Release
from tools import Failed, run

CLIENTS = '[[client]]\nname = "ci"\ntoken_sha256 = "{}"\nnamespaces = ["helm-test"]\n'


@pytest.fixture(scope="module")
def release(namespace, certify):
    certify("tls", f"semel.{namespace.name}.svc")
    certify("etcd-tls", f"*.semel-etcd.{namespace.name}.svc.cluster.local")
    token = secrets.token_hex(32)
    clients = CLIENTS.format(hashlib.sha256(token.encode()).hexdigest())
    namespace.create("Secret", "clients", stringData={"token": token, "clients.toml": clients})
    namespace.create("Secret", "keys", stringData={"keys.txt": secrets.token_hex(32)})
    values = {
        "replicas": 1,
        "auth": {"existingSecret": "clients"},
        "tls": {"secret": "tls", "clientCaSecret": "tls"},
        "encryptionSecret": "keys",
        "etcd": {"tlsSecret": "etcd-tls"},
        "backup": {"enabled": True},
    }
    release = Release(namespace, "semel", values)
    release.apply()
    release.settle()
    return release


def test_the_notes_and_helm_test_work_over_tls(release, tmp_path):
    assert release.follow_notes(tmp_path)["outcome"] == "OUTCOME_ACQUIRED"
    release.helm_test()


def test_etcd_holds_no_readable_key(release):
    values = stored(release, "/semel/")
    assert values and b"order-1" not in values


def test_etcd_refuses_a_client_without_a_certificate(namespace, release):
    refusal = pytest.raises(Failed, match=r"alert (bad certificate|handshake failure)")
    with namespace.forward("semel-etcd-0", 2379) as address, refusal:
        run("openssl", "s_client", "-tls1_2", "-connect", address, input="")


def test_defragmentation_and_backups_work_over_tls_while_etcd_is_full(namespace, release, tmp_path):
    # etcdctl cannot raise an alarm, and filling the smallest quota would take a gibibyte.
    pair = tmp_path / "pair.pem"
    pair.write_text("".join(namespace.secret("etcd-tls", key) for key in ("tls.crt", "tls.key")))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.load_verify_locations(cadata=namespace.secret("etcd-tls", "ca.crt"))
    tls.load_cert_chain(pair)
    alarm = {"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": 1}
    with namespace.forward("semel-etcd-0", 2379) as address:
        url = f"https://{address}/v3/maintenance/alarm"
        httpx.post(url, json=alarm, verify=tls, trust_env=False, timeout=60).raise_for_status()
    with pytest.raises(Failed, match="NOSPACE"):
        release.etcdctl("endpoint", "health")

    assert all("Finished" in output for output in release.defragment())
    assert release.back_up()[0] > 0
    assert (len(release.ready("etcd")), len(release.ready("ledger"))) == (3, 1)
    assert "NOSPACE" in release.etcdctl("alarm", "disarm")


def test_an_external_etcd_with_tls_and_a_password(namespace, release, tmp_path):
    release.apply(etcd={"tlsSecret": "etcd-tls", "networkPolicy": False})
    for command in [
        "role add borrower",
        "role grant-permission borrower --prefix readwrite /borrowed/",
        "user add borrower:letmein",
        "user grant-role borrower borrower",
        "user add root:toor",
        "user grant-role root root",
        "auth enable",
    ]:
        release.etcdctl(*command.split())
    namespace.create("Secret", "user", stringData={"username": "borrower", "password": "letmein"})
    domain = f"semel-etcd.{namespace.name}.svc.cluster.local"
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("PersistentVolumeClaim", "mine", spec=claim)
    values = {
        "replicas": 1,
        "backup": {"enabled": True, "existingClaim": "mine"},
        "auth": {"enabled": False},
        "etcd": {"enabled": False},
        "externalEtcd": {
            "endpoints": [f"https://semel-etcd-{n}.{domain}:2379" for n in range(3)],
            "prefix": "/borrowed",
            "quota": "4Gi",
            "caSecret": "etcd-tls",
            "certSecret": "etcd-tls",
            "userSecret": "user",
        },
    }
    borrower = Release(namespace, "semel-borrower", values)
    borrower.apply()
    borrower.settle()
    assert borrower.follow_notes(tmp_path)["outcome"] == "OUTCOME_ACQUIRED"
    borrower.helm_test()
    assert b"order-1" in stored(release, "/borrowed/", "--user=root:toor")
    assert borrower.back_up()[0] > 0


def stored(release, prefix, *flags):
    entries = json.loads(release.etcdctl("get", "--prefix", prefix, "-w", "json", *flags))["kvs"]
    return b"".join(base64.b64decode(entry.get("value", "")) for entry in entries)
