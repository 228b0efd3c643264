"""The life of one release with the chart's etcd and backups, under load. The tests run in order."""

import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import runbook
from kube import Release
from load import Ledger, Load, api
from tools import CHART, ROOT, Failed, eventually, render

# With `resume`, a hold that is lost shows as a second grant.
POLICY = """
[namespace.load]
hold = "1h"
resume = true

[namespace.limited.limit.calls]
max = {max}
window = "1h"
"""


@pytest.fixture(scope="module")
def release(namespace):
    values = {"policy": POLICY.format(max=2), "backup": {"enabled": True, "keep": 2}}
    release = Release(namespace, "semel", values)
    release.apply("--wait")
    release.settle()
    return release


@pytest.fixture(scope="module")
def ledger(release):
    with closing(Ledger(release)) as ledger:
        yield ledger


@pytest.fixture(scope="module")
def load(ledger):
    load = Load(ledger)
    try:
        load.goes_on()
        yield load
    finally:
        load.stop()


def test_helm_test_passes(release):
    release.helm_test()


def test_the_notes_reserve_a_key_with_grpcurl(release, tmp_path):
    assert release.follow_notes(tmp_path)["outcome"] == "OUTCOME_ACQUIRED"


def test_only_the_tokens_get_in_and_only_one_is_admin(namespace, release):
    def semel_list(key):
        token = namespace.secret("semel-token", key)
        return namespace.kubectl(
            "exec", "deployment/semel", "--", "semel", "list", "-n", "load", "--token", token
        )

    semel_list("admin-token")
    with pytest.raises(Failed, match="exit code 4"):
        semel_list("token")
    with pytest.raises(Failed, match="exit code 4"):
        namespace.kubectl("exec", "deployment/semel", "--", "semel", "list", "-n", "load")


def test_the_api_server_accepts_the_options_and_the_gateway_sidecar(namespace):
    placed = {"spread": "required", "nodeSelector": {"a": "b"}, "tolerations": [{"key": "a"}]}
    options = {"autoscaling": {"enabled": True}, "monitoring": {"dashboard": True}, "etcd": placed}
    objects = list(render(placed | options, release="other").values())
    for it in objects:
        del it["metadata"]["namespace"]
    dry_run = ["create", "--dry-run=server", "--warnings-as-errors", "-f"]
    namespace.kubectl(*dry_run, "-", input="".join(map(json.dumps, objects)))
    namespace.kubectl(*dry_run, ROOT / "examples/payouts/sidecar.yaml")


@contextmanager
def calls_without_retries(namespace, release):
    """Calls through the Service from a pod throughout, and yields the list of reports to come."""
    # Admits under no limit need no store, so only a dropped call fails.
    bench = ["bench", "--ledger=http://semel:50051", "--namespace=helm-test", "--admits=1"]
    spec = release.pods("test")["semel-test"]["spec"]
    spec["containers"][0] |= {
        "args": [*bench, "--clients=1", "--rate=1", "--duration=15m"],
        "resources": {"requests": {"cpu": "200m"}},
    }
    namespace.create("Pod", "bench", spec=spec | {"terminationGracePeriodSeconds": 1})
    namespace.kubectl("wait", "pod/bench", "--for=condition=Ready", "--timeout=5m")
    reports, done = [], threading.Event()

    def repeat(duration):
        flags = ["--clients=4", "--rate=100", f"--duration={duration}", "--json"]
        while not done.is_set():
            # It exits with 1 after reporting any failed call, and the test judges those.
            command = ["exec", "bench", "--", "semel", *bench, *flags]
            report = namespace.kubectl(*command, exit_codes=(0, 1))
            reports.append(json.loads(report))

    with ThreadPoolExecutor() as pool:
        # A run reports only at its end. Runs of two lengths cover each other's gaps.
        callers = [pool.submit(repeat, duration) for duration in ("5s", "8s")]
        try:
            yield reports
        finally:
            done.set()
    for caller in callers:
        caller.result()
    namespace.kubectl("delete", "pod/bench", "--wait=false")


def test_a_rolling_upgrade_keeps_the_tokens_and_drops_no_call(namespace, release, load):
    old, tokens = release.pods("ledger"), namespace.get("secret", "semel-token")["data"]
    with calls_without_retries(namespace, release) as reports:
        release.apply(podAnnotations={"rollout": "1"})
        release.settle()
    assert not set(old) & set(release.pods("ledger"))
    assert namespace.get("secret", "semel-token")["data"] == tokens
    answered = sum(it["operations"]["admit"]["count"] for it in reports)
    failed = sum((Counter(it["failed"]) for it in reports), Counter())
    print(f"\n{answered} calls through the Service were answered; failed: {dict(failed)}")
    # tonic fails a call that crosses a GOAWAY with one of these, where other clients resend it.
    # A replica that stops without draining gives Unknown and Unavailable.
    assert set(failed) <= {"Cancelled", "Internal"}
    assert failed.total() <= 2 * 4 * len(old), "more than one for each client and GOAWAY"
    load.goes_on()


def test_a_limit_changes_with_no_restart(release, ledger, load):
    def admit(cost):
        return api.AdmitRequest(namespace="limited", scope="acme", cost=cost)

    def admitted(calls):
        return [ledger.call("Admit", admit(1)).admitted for _ in range(calls)]

    def containers():
        pods = release.pods("ledger") | release.pods("etcd")
        return [pod["status"]["containerStatuses"][0]["containerID"] for pod in pods.values()]

    def reloaded(pod):
        return '"reloaded","file":"policy"' in release.namespace.kubectl("logs", pod)

    before = containers()
    assert admitted(3) == [True, True, False]
    release.apply(policy=POLICY.format(max=5))
    eventually("every replica reloads", lambda: all(map(reloaded, release.pods("ledger"))))
    assert admitted(4) == [True, True, True, False]
    assert containers() == before
    load.goes_on()


def test_a_bad_policy_fails_the_upgrade_and_changes_nothing(namespace, release):
    before = namespace.get("configmap", "semel-policy")["data"]
    with pytest.raises(Failed, match="pre-upgrade"):
        release.apply(policy='[namespace.load]\nhold = "2h"\n')
    assert "policy.toml:2:8: `hold` must be" in namespace.kubectl("logs", "job/semel-check-policy")
    assert namespace.get("configmap", "semel-policy")["data"] == before


@pytest.mark.parametrize("etcd", [{"members": 5}, {"tlsSecret": "etcd-tls"}])
def test_an_upgrade_that_would_break_etcd_is_refused(release, etcd):
    with pytest.raises(Failed, match="fixed at install"):
        release.apply(etcd=etcd)


def test_a_replica_is_deleted(namespace, release, load):
    namespace.kubectl("delete", "pod", release.ready("ledger")[0], "--grace-period=1")
    release.settle()
    load.goes_on()


def test_the_etcd_leader_is_deleted(namespace, release, load):
    def status():
        return json.loads(release.etcdctl("endpoint", "status", "--cluster", "-w", "json"))

    [leader] = [
        it for it in status() if it["Status"]["leader"] == it["Status"]["header"]["member_id"]
    ]
    namespace.kubectl("delete", "pod", re.search(r"semel-etcd-\d", leader["Endpoint"])[0])
    load.goes_on()
    release.settle()
    assert status()[0]["Status"]["raftTerm"] > leader["Status"]["raftTerm"]


def test_etcd_is_defragmented_member_by_member(release, load):
    for member, output in enumerate(release.defragment()):
        assert re.findall(r"Finished .*//semel-etcd-(\d)", output) == [str(member)]
    load.goes_on()


def test_a_member_that_lost_its_volume_is_replaced_as_the_docs_say(namespace, release, load):
    release.apply(etcd={"initialClusterState": "existing"})
    members = [line.split(", ") for line in release.etcdctl("member", "list").splitlines()]
    [(member, _, name, peer_url, *_)] = [it for it in members if it[2] == "semel-etcd-1"]

    def changes(*arguments):
        """etcd refuses until its members have been connected for five seconds."""
        try:
            return release.etcdctl("member", *arguments)
        except Failed as error:
            assert "unhealthy cluster" in str(error)

    eventually("it is removed", lambda: changes("remove", member))
    # Until a removed leader has a successor, etcd drops a change and never answers.
    release.etcdctl("get", "health")

    # Meanwhile, restarting another member would lose the quorum. Other upgrades may go ahead.
    eventually("it is unready", lambda: name not in release.ready("etcd"))
    upgrade = ["upgrade", "semel", CHART, "--reuse-values", "--dry-run=server"]
    with pytest.raises(Failed, match=f"would lose the quorum while these are unready: {name}\\."):
        namespace.helm(*upgrade, "--set=etcd.quota=5Gi")
    namespace.helm(*upgrade, "--set=etcd.quota=5Gi,etcd.riskQuorum=true")
    namespace.helm(*upgrade, "--set=replicas=4")

    eventually("it is added", lambda: changes("add", name, "--peer-urls", peer_url))
    namespace.kubectl("delete", f"pvc/data-{name}", f"pod/{name}")
    release.settle()
    assert member not in release.etcdctl("member", "list", member=1)
    load.goes_on()


def test_without_a_quorum_pods_are_alive_but_not_ready(namespace, release, load):
    namespace.kubectl("scale", "statefulset/semel-etcd", "--replicas=1")
    eventually("nothing is ready", lambda: not release.ready("etcd") + release.ready("ledger"))
    for name, pod in (release.pods("ledger") | release.pods("etcd")).items():
        [container] = pod["spec"]["containers"]
        probe = container["livenessProbe"]["httpGet"]
        [port] = [it["containerPort"] for it in container["ports"] if it["name"] == probe["port"]]
        if "deletionTimestamp" not in pod["metadata"]:
            assert namespace.fetch(name, port, probe["path"]) == "ok\n"
    namespace.kubectl("scale", "statefulset/semel-etcd", "--replicas=3")
    release.settle()
    load.goes_on()


def test_every_response_survives_deleting_every_pod(namespace, release, ledger, load):
    namespace.kubectl("delete", "pods", "--all", "--grace-period=1")
    release.settle()
    load.goes_on()
    load.stop()
    load.replay_all()
    print(f"\n{len(load.committed)} keys granted once and replayed; {ledger.resent} calls resent")
    assert load.faults() == []


def test_a_lost_store_is_restored_by_the_runbook(namespace, release, load):
    records, backup = release.back_up()
    assert records >= len(load.committed)
    # The alert goes by this field.
    eventually(
        "the CronJob has succeeded",
        lambda: "lastSuccessfulTime" in namespace.get("cronjob", "semel-backup")["status"],
    )

    release.etcdctl("del", "--prefix", "/semel/")
    load.request("key-0")
    assert load.faults() == [
        "key-0 lost its response, and got OUTCOME_ACQUIRED",
        "key-0 was granted twice",
    ]
    del load.wrong[0], load.grants["key-0"][1]
    load.committed["key-0"] = load.grants["key-0"][0].encode()
    # The newest backup is now of a ledger that has forgotten its keys.
    assert release.back_up()[0] == 1

    assert backup in runbook.follow(namespace, runbook.LIST)
    volumes = {it["metadata"]["uid"] for it in namespace.get("pvc")["items"]}
    for step in runbook.STOP, runbook.EMPTY_ETCD, runbook.IMPORT, runbook.START:
        print(runbook.follow(namespace, step, backup), end="")
    kept = [it for it in namespace.get("pvc")["items"] if it["metadata"]["uid"] in volumes]
    assert [it["metadata"]["name"] for it in kept] == ["semel-backup"]

    list(load.pool.map(load.request, list(load.committed)))
    assert load.faults() == []
    assert not namespace.get("cronjob", "semel-backup")["spec"]["suspend"]
