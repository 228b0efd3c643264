"""The rendered objects that make a backup and restore one."""

import pytest
from tools import POSTGRES, render

BACKUP = {"backup": {"enabled": True}}
EXTERNAL = {"endpoints": ["https://a"], "caSecret": "a", "certSecret": "b", "userSecret": "c"}
SECRETS = {"encryptionSecret": "keys", "tls": {"secret": "tls"}, "env": [{"name": "SEMEL_LOG"}]}


def job_of(cron_job):
    return cron_job["spec"]["jobTemplate"]["spec"]


def test_there_is_none_by_default():
    assert [name for name in render({}) if "backup" in name or "restore" in name] == []


@pytest.mark.parametrize(
    "store",
    [
        {},
        {"etcd": {"tlsSecret": "a"}},
        {"etcd": {"enabled": False}, "externalEtcd": EXTERNAL},
        POSTGRES | {"externalPostgres": {"urlSecret": "a", "caSecret": "b", "certSecret": "c"}},
    ],
)
@pytest.mark.parametrize(
    ("name", "command"),
    [("backup", ["export", "--keep=24", "/backups"]), ("restore", ["import", "/backups"])],
)
def test_the_jobs_get_the_store_of_the_replicas_and_no_other_secret(store, name, command):
    def secrets(pod):
        sources = [
            it for one in pod["volumes"] for it in one.get("projected", {}).get("sources", [])
        ]
        return {it["secret"]["items"][0]["path"]: it for it in sources if "secret" in it}

    objects = render(store | SECRETS | {"backup": {"enabled": True, "restore": "newest"}})
    replica = objects["Deployment/semel"]["spec"]["template"]["spec"]
    job = job_of(objects[f"CronJob/semel-{name}"])["template"]["spec"]
    flags = [it for it in replica["containers"][0]["args"] if it.startswith(("--etcd", "--postg"))]
    assert job["containers"][0]["args"] == command + flags
    assert job["containers"][0]["env"] == replica["containers"][0]["env"]
    files = secrets(replica)
    assert secrets(job) == {path: files[path] for path in files if path.startswith(("etcd", "PG"))}


@pytest.mark.parametrize(("timeout", "seconds"), [("90s", 90), ("45m", 2700), ("2h", 7200)])
def test_runs_do_not_overlap_and_have_a_deadline(timeout, seconds):
    cron_job = render({"backup": {"enabled": True, "timeout": timeout}})["CronJob/semel-backup"]
    assert cron_job["spec"]["concurrencyPolicy"] == "Forbid"
    assert not cron_job["spec"]["suspend"]
    assert job_of(cron_job)["activeDeadlineSeconds"] == seconds


def test_an_existing_claim_replaces_the_volume():
    objects = render({"backup": {"enabled": True, "existingClaim": "mine"}})
    assert [name for name in objects if "backup" in name] == ["CronJob/semel-backup"]
    [volume] = job_of(objects["CronJob/semel-backup"])["template"]["spec"]["volumes"]
    assert volume["persistentVolumeClaim"] == {"claimName": "mine"}


def test_a_new_image_renames_the_job_that_binds_the_volume():
    def names(values):
        return {name for name in render(BACKUP | values) if name.startswith("Job/semel-backup")}

    assert names({}) == names({"replicas": 5}) != names({"image": {"tag": "next"}})


def test_a_restore_stops_the_replicas_the_autoscaler_and_the_backups():
    backup = {"enabled": True, "restore": "semel-20260302T034700Z.export"}
    objects = render({"backup": backup, "autoscaling": {"enabled": True}})
    assert objects["Deployment/semel"]["spec"]["replicas"] == 0
    assert "HorizontalPodAutoscaler/semel" not in objects
    assert objects["CronJob/semel-backup"]["spec"]["suspend"]
    assert objects["CronJob/semel-restore"]["spec"]["suspend"]
    [container] = job_of(objects["CronJob/semel-restore"])["template"]["spec"]["containers"]
    assert container["args"][:2] == ["import", f"/backups/{backup['restore']}"]
