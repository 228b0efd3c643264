"""What can be known of the chart without a cluster."""

import base64
import hashlib
import json
import re
import shutil
import tomllib

import pytest
import yaml
from tools import CHART, MONITORING, POSTGRES, ROOT, Failed, queries, render, run

EXTERNAL = "etcd.enabled=false,externalEtcd.endpoints={http://etcd:2379}"
ON_POSTGRES = "etcd.enabled=false,externalPostgres.urlSecret=database"
RESTORING = {"backup": {"enabled": True, "restore": "newest"}}


@pytest.mark.parametrize(
    "values",
    [
        "replicas=3",
        EXTERNAL + ",auth.enabled=false",
        ON_POSTGRES + ",externalPostgres.caSecret=a,externalPostgres.quota=200Gi",
        "externalPostgres=null",
        "backup.enabled=true,backup.restore=newest,backup.volume.storageClass=a",
        "autoscaling.enabled=true,tls.secret=a,etcd.tlsSecret=b,etcd.members=5",
        "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true",
    ],
)
def test_it_lints(values):
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, "--set", values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("replica=2", "replica"),
        ("etcd.volume.class=ssd", "class"),
        ("resources.request.cpu=1", "request"),
        ("etcd.members=2", "members"),
        ("etcd.quota=4G", "quota"),
        ("maxConnectionAge=0s", "maxConnectionAge"),
        ("policy=", "policy"),
        ("etcd.enabled=false,externalEtcd.endpoints={etcd:2379}", "endpoints"),
        (ON_POSTGRES + ",externalPostgres.url=postgres://db", "url"),
        (ON_POSTGRES + ",externalPostgres.schema=a.b", "schema"),
        ("backup.keep=0", "keep"),
        ("backup.maxAge=1d", "maxAge"),
        ("backup.restore=../a.export", "restore"),
    ],
)
def test_the_schema_names_a_mistake(values, cause):
    with pytest.raises(Failed, match=f"(?s)specifications of the schema.*{cause}"):
        run("helm", "template", CHART, "--set", values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("auth.existingSecret=a,auth.clients=b", "replaces auth.clients"),
        ("auth.enabled=false,auth.existingSecret=a", "need auth.enabled"),
        ("auth.enabled=false,auth.clients=a", "need auth.enabled"),
        ("auth.enabled=false,tls.secret=a,tls.clientCaSecret=a", "need auth.enabled"),
        ("tls.clientCaSecret=a", "needs tls.secret"),
        ("autoscaling.enabled=true,autoscaling.maxReplicas=2", "is above"),
        ("autoscaling.enabled=true,resources.requests=null", "needs resources.requests.cpu"),
        ("monitoring.alerts=true", "needs monitoring.serviceMonitor"),
        ("externalEtcd.endpoints={http://etcd:2379}", "needs etcd.enabled=false"),
        ("externalEtcd.prefix=/other", "needs etcd.enabled=false"),
        ("externalEtcd.userSecret=a", "needs etcd.enabled=false"),
        ("etcd.volume.size=8Gi", "over twice etcd.quota"),
        ("etcd.enabled=false", "needs externalEtcd.endpoints"),
        (EXTERNAL + ",etcd.tlsSecret=a", "etcd.tlsSecret needs etcd.enabled"),
        (EXTERNAL + ",externalEtcd.caSecret=a", "need https://"),
        (EXTERNAL + ",externalEtcd.certSecret=a", "need https://"),
        ("externalPostgres.urlSecret=a", "externalPostgres needs etcd.enabled=false"),
        ("externalPostgres.quota=1Gi", "needs externalPostgres.urlSecret"),
        (EXTERNAL + ",externalPostgres.urlSecret=a", "a release has one store"),
        ("backup.restore=newest", "needs backup.enabled"),
        ("backup.existingClaim=a,backup.volume.storageClass=b", "replaces backup.volume"),
    ],
)
def test_a_conflict_fails_to_render(values, cause):
    with pytest.raises(Failed, match=re.escape(cause)):
        run("helm", "template", CHART, "--set", values)


def test_it_installs_this_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize("policy", ["[namespace.a]", "\ufeff# {{ x }}: y\r\n  [namespace.a]\r\n"])
def test_the_policy_arrives_as_written(policy):
    objects = render({"policy": policy})
    text = objects["ConfigMap/semel-policy"]["data"]["policy.toml"]
    assert text.startswith(policy + "\n")
    checked = objects["Job/semel-check-policy"]["spec"]["template"]["metadata"]["annotations"]
    assert checked == {"policy": text}


def test_tokens_are_random_and_join_the_given_clients():
    def secret():
        data = render({"auth": {"clients": '[[client]]\nname = "shop"'}})["Secret/semel-token"][
            "data"
        ]
        return {key: base64.b64decode(value) for key, value in data.items()}

    first, second = secret(), secret()
    shop, admin, plain = tomllib.loads(first["clients.toml"].decode())["client"]
    assert shop == {"name": "shop"}
    assert admin["token_sha256"] == hashlib.sha256(first["admin-token"]).hexdigest()
    assert plain["token_sha256"] == hashlib.sha256(first["token"]).hexdigest()
    assert len({first["token"], first["admin-token"], second["token"]}) == 3


def test_with_an_existing_secret_every_rendering_is_the_same():
    values = {"auth": {"existingSecret": "clients"}}
    assert render(values) == render(values)


def test_on_postgres_the_url_and_certificates_come_from_secrets_and_there_is_no_etcd():
    given = {"urlSecret": "app", "urlKey": "uri", "schema": "pay", "quota": "2Gi", "caSecret": "ca"}
    objects = render(MONITORING | POSTGRES | {"externalPostgres": given})
    assert [name for name in objects if "etcd" in name] == []

    pod = objects["Deployment/semel"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    store_flags = [flag for flag in container["args"] if re.match("--(etcd|postgres)", flag)]
    assert store_flags == ["--postgres-schema=pay", "--postgres-quota-bytes=2147483648"]
    assert {it["name"]: it.get("value") or it["valueFrom"] for it in container["env"]} == {
        "SEMEL_POSTGRES": {"secretKeyRef": {"name": "app", "key": "uri"}},
        "PGSSLMODE": "verify-full",
        "PGSSLROOTCERT": "/etc/semel/PGSSLROOTCERT",
    }
    authority = {"name": "ca", "items": [{"key": "ca.crt", "path": "PGSSLROOTCERT"}]}
    assert {"secret": authority} in pod["volumes"][0]["projected"]["sources"]


def test_the_autoscaler_alone_sets_the_replicas():
    objects = render({"autoscaling": {"enabled": True}})
    assert "replicas" not in objects["Deployment/semel"]["spec"]
    assert objects["HorizontalPodAutoscaler/semel"]["spec"]["scaleTargetRef"]["name"] == "semel"


def test_the_longest_release_name_fits():
    objects = [name.split("/") for name in render(RESTORING, "x" * 53)]
    assert max(len(name) for kind, name in objects if kind == "CronJob") == 52
    assert max(len(name) for _, name in objects) == 63


@pytest.mark.parametrize("values", [{}, POSTGRES, MONITORING | RESTORING])
def test_the_values_of_the_last_release_render_as_the_defaults_do(values, tmp_path):
    """`helm upgrade --reuse-values` puts the old chart's values in place of the new one's."""
    chart = shutil.copytree(CHART, tmp_path / "semel")
    shutil.copy(ROOT / "tests/helm/values-0.1.0.yaml", chart / "values.yaml")
    values = values | {"auth": {"existingSecret": "clients"}}
    assert render(values, chart=chart) == render(values)


def test_the_network_policy_admits_only_the_pods_that_use_etcd():
    objects = render(RESTORING)
    jobs = {it: objects[f"CronJob/semel-{it}"] for it in ("etcd-defrag", "backup", "restore")}
    pods = {
        **{name: job["spec"]["jobTemplate"]["spec"]["template"] for name, job in jobs.items()},
        "replica": objects["Deployment/semel"]["spec"]["template"],
        "member": objects["StatefulSet/semel-etcd"]["spec"]["template"],
        "test": objects["Pod/semel-test"],
        "stranger": render({}, "other")["Deployment/other-semel"]["spec"]["template"],
    }

    def selected(*peers):
        return {
            name
            for name, pod in pods.items()
            for peer in peers
            if peer["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        }

    policy = objects["NetworkPolicy/semel-etcd"]["spec"]
    assert selected(policy) == {"member"}
    assert {
        it["port"]: selected(*rule["from"]) for rule in policy["ingress"] for it in rule["ports"]
    } == {
        2379: {"replica", "member", *jobs},
        2380: {"member"},
    }


def test_the_service_monitor_scrapes_the_jobs_that_the_alerts_select():
    objects = render(MONITORING)
    monitor = objects["ServiceMonitor/semel"]["spec"]
    jobs = [
        service["metadata"]["name"]
        for service in objects.values()
        if service["kind"] == "Service"
        and monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        for port in service["spec"]["ports"]
        if {"port": port["name"]} in monitor["endpoints"]
    ]
    assert sorted(jobs) == sorted(set(re.findall(r'job="([\w-]+)"', " ".join(queries()))))


def test_every_query_parses(tmp_path):
    rules = [
        {"record": f"query_{n}", "expr": query.replace("$__rate_interval", "5m")}
        for n, query in enumerate(queries())
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    assert f"{len(rules)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.yaml")


def test_the_alerts_on_postgres_name_metrics_that_its_store_has():
    """The service tests show that a replica exports these."""
    source = (ROOT / "src/store/postgres/metrics.rs").read_text().replace(".", "_")
    named = re.findall(r"semel_postgres_\w+", " ".join(queries(POSTGRES)))
    assert len(named) == 2
    assert [metric for metric in named if f'"{metric}"' not in source] == []


HEALTHY = {
    'semel_store_used_bytes{job="semel-headless"}': "10x30",
    'semel_store_quota_bytes{job="semel-headless"}': "100x30",
    'semel_records_abandoned{job="semel-headless"}': "0x30",
    'semel_file_rejected{job="semel-headless"}': "0x30",
    'semel_calls_total{job="semel-headless", outcome="CONFLICT"}': "0+9x30",
    'semel_calls_total{job="semel-headless", outcome="LEDGER_FULL"}': "5x30",
    'semel_rejections_total{job="semel-headless", reason="OVERLOADED"}': "5x30",
    'semel_postgres_durable{job="semel-headless"}': "1x30",
    'semel_postgres_unpurged_leases{job="semel-headless"}': "9x30",
    'etcd_server_has_leader{job="semel-etcd", pod="0"}': "1x30",
    'etcd_server_has_leader{job="semel-etcd", pod="1"}': "1x30",
    'etcd_server_has_leader{job="semel-etcd", pod="2"}': "1x30",
}


@pytest.mark.parametrize(
    ("changed", "values", "firing"),
    [
        ("used_bytes", "69x30", {}),
        ("used_bytes", "71x30", {"SemelStoreFilling": 1}),
        ("used_bytes", "86x30", {"SemelStoreFilling": 2}),
        ("abandoned", "1x30", {"SemelAbandonedRecords": 1}),
        ("file_rejected", "1x30", {"SemelFileRejected": 1}),
        ("file_rejected", "0x5", {"SemelDown": 1}),
        ("LEDGER_FULL", "0+1x30", {"SemelCallsFailing": 1}),
        ("LEDGER_FULL", "0x27 9x3", {}),
        ("OVERLOADED", "0+1x30", {"SemelOverloaded": 1}),
        ('pod="2"', "1x5", {"SemelEtcdMemberDown": 1}),
        ("postgres_durable", "0x30", {"SemelPostgresMayLoseKeys": 1}),
        ("postgres_unpurged", "0+100x30", {"SemelPostgresPurgeBehind": 1}),
    ],
)
def test_each_trouble_fires_its_alert_alone(changed, values, firing, tmp_path):
    series = [
        {
            "series": name.replace("{", '{namespace="pay", '),
            "values": values if changed in name else healthy,
        }
        for name, healthy in HEALTHY.items()
    ]
    assert_firing(firing, series, POSTGRES if "postgres" in changed else {}, tmp_path)


@pytest.mark.parametrize(
    ("created", "succeeded", "fires"),
    [
        (-7000, 0, False),
        (-7000, -3600, True),
        (0, None, False),
        (-7000, None, True),
        (None, None, True),
    ],
)
def test_a_backup_that_is_old_or_unknown_fires_its_alert(created, succeeded, fires, tmp_path):
    """The times are seconds after the second hour, and the alerts are read half an hour later."""
    series = [
        {"series": name.replace("{", '{namespace="pay", '), "values": values.replace("x30", "x150")}
        for name, values in HEALTHY.items()
    ]
    times = [
        ("created", "semel-backup", created),
        ("status_last_successful_time", "semel-backup", succeeded),
        ("status_last_successful_time", "semel-etcd-defrag", 0),
    ]
    series += [
        {
            "series": f'kube_cronjob_{metric}{{namespace="pay", cronjob="{cron_job}"}}',
            "values": f"{7200 + time}x150",
        }
        for metric, cron_job, time in times
        if time is not None
    ]
    values = {"backup": {"enabled": True, "maxAge": "1h"}}
    assert_firing({"SemelBackupTooOld": 1} if fires else {}, series, values, tmp_path, at="150m")


def assert_firing(firing, series, values, tmp_path, at="30m"):
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": at,
        "exp_samples": [{"labels": f'{{alertname="{it}"}}', "value": firing[it]} for it in firing],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    objects = render(MONITORING | values)
    (tmp_path / "rules.yaml").write_text(json.dumps(objects["PrometheusRule/semel"]["spec"]))
    (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": [test]}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "test.yaml")
