"""A release on a PostgreSQL pod, which it reaches with TLS and a password from Secrets."""

import os
import secrets
from contextlib import closing, suppress

import pytest
import runbook
from kube import Release
from load import Ledger, Load, api
from tools import Failed, eventually

IMAGE = os.environ.get("POSTGRES_IMAGE", "docker.io/library/postgres:18")
PASSWORD = secrets.token_hex(16)
# With `resume`, a hold that is lost shows as a second grant.
POLICY = '[namespace.load]\nhold = "1h"\nresume = true\n'
START = r"""
[ -d "$PGDATA" ] || initdb --username=postgres --no-locale --no-sync
printf 'local all all trust\nhostssl all all all scram-sha-256\n' > "$PGDATA/pg_hba.conf"
exec postgres -h '*' -k "$PGHOST" -c synchronous_commit=off \
    -c ssl=on -c ssl_cert_file=/tls/tls.crt -c ssl_key_file=/tls/tls.key
"""


def start_postgres(namespace):
    """Its data outlives its container."""
    container = {
        "name": "postgres",
        "image": IMAGE,
        "command": ["sh", "-ec", START],
        "env": [{"name": "PGDATA", "value": "/data/main"}, {"name": "PGHOST", "value": "/data"}],
        "readinessProbe": {"tcpSocket": {"port": 5432}, "periodSeconds": 1},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in ("data", "tls")],
    }
    user = {"runAsNonRoot": True, "runAsUser": 999, "fsGroup": 999}
    spec = {
        "containers": [container],
        "securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [
            {"name": "data", "emptyDir": {}},
            {"name": "tls", "secret": {"secretName": "postgres-tls", "defaultMode": 0o440}},
        ],
    }
    namespace.create("Pod", "postgres", spec=spec)
    namespace.kubectl("label", "pod", "postgres", "app=postgres")
    namespace.kubectl("expose", "pod", "postgres", "--port=5432")
    namespace.kubectl("wait", "pod/postgres", "--for=condition=Ready", "--timeout=5m")


def sql(namespace, script):
    psql = ["psql", "--username=postgres", "--no-align", "--tuples-only", "-vON_ERROR_STOP=1"]
    return namespace.kubectl("exec", "-i", "postgres", "--", *psql, input=script).strip()


@pytest.fixture(scope="module")
def release(namespace, certify):
    host = f"postgres.{namespace.name}.svc"
    certify("postgres-tls", host)
    start_postgres(namespace)
    user = f"create role semel login password '{PASSWORD}'; create schema pay authorization semel"
    sql(namespace, f"set synchronous_commit = on; {user}")
    url = f"postgresql://semel:{PASSWORD}@{host}/postgres\n"
    namespace.create("Secret", "database", stringData={"url": url})

    store = {"urlSecret": "database", "schema": "pay", "quota": "1Gi", "caSecret": "postgres-tls"}
    values = {"policy": POLICY, "etcd": {"enabled": False}, "externalPostgres": store}
    release = Release(namespace, "semel", values | {"backup": {"enabled": True}})
    release.apply()
    release.settle()
    return release


def test_the_notes_and_helm_test_work(namespace, release, tmp_path):
    assert release.follow_notes(tmp_path)["outcome"] == "OUTCOME_ACQUIRED"
    release.helm_test()
    assert int(sql(namespace, "select count(*) from pay.entries")) > 0


def test_the_password_is_only_in_its_secret(namespace, release):
    logs = namespace.kubectl("logs", "deployment/semel")
    assert "is using PostgreSQL at" in logs
    assert PASSWORD not in logs + namespace.helm("get", "all", release.name)


def test_no_key_is_lost_or_granted_twice_when_postgres_crashes(namespace, release):
    def restarts():
        return namespace.get("pod", "postgres")["status"]["containerStatuses"][0]["restartCount"]

    with closing(Ledger(release)) as ledger:
        load = Load(ledger)
        try:
            load.goes_on()
            # The shell ends with the container, perhaps before it can report.
            with suppress(Failed):
                namespace.kubectl("exec", "postgres", "--", "sh", "-c", "kill -QUIT 1")
            eventually("PostgreSQL restarts", restarts)
            load.goes_on()
        finally:
            load.stop()
        load.replay_all()
        assert load.faults() == []


def test_the_newest_backup_is_restored_by_the_runbook(namespace, release):
    release.back_up()
    runbook.follow(namespace, runbook.STOP, "newest")
    sql(namespace, "drop schema pay cascade; create schema pay authorization semel")
    runbook.follow(namespace, runbook.IMPORT)
    runbook.follow(namespace, runbook.START)
    with closing(Ledger(release)) as ledger:
        key = api.Key(namespace="load", scope="acme", value="key-0")
        assert ledger.call("Reserve", api.ReserveRequest(key=key)).outcome == api.OUTCOME_REPLAYED


def test_the_backups_outlive_the_release(namespace, release):
    namespace.helm("uninstall", release.name)
    assert "deletionTimestamp" not in namespace.get("pvc", "semel-backup")["metadata"]
