"""What the rendered chart does to keep serving while its pods are replaced or defragmented."""

import pytest
from tools import render


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        ({}, 20),
        ({"replicas": 1}, 60),
        ({"replicas": 7}, 9),
        ({"replicas": 0}, 60),
        ({"autoscaling": {"enabled": True, "minReplicas": 2}}, 30),
        ({"rolloutSeconds": 0}, 0),
    ],
)
def test_the_replicas_share_the_time_of_a_rollout(values, seconds):
    assert render(values)["Deployment/semel"]["spec"]["minReadySeconds"] == seconds


@pytest.mark.parametrize(("etcd", "seconds"), [({}, 12), ({"minReadySeconds": 0}, 0)])
def test_a_member_is_ready_only_after_it_has_served_for_a_while(etcd, seconds):
    members = render({"etcd": etcd})["StatefulSet/semel-etcd"]["spec"]
    probe = members["template"]["spec"]["containers"][0]["readinessProbe"]
    assert (probe["successThreshold"] - 1) * probe["periodSeconds"] == seconds
    assert members["podManagementPolicy"] == "Parallel", "no upgrade may change this field"


@pytest.mark.parametrize(
    ("members", "steps"),
    [
        (1, "defrag 0"),
        (3, "get 1, get 2, defrag 0, get 0, get 2, defrag 1, get 0, get 1, defrag 2"),
    ],
)
def test_a_member_is_defragmented_once_all_the_others_serve_a_read(members, steps):
    job = render({"etcd": {"members": members}})["CronJob/semel-etcd-defrag"]["spec"]["jobTemplate"]
    containers = job["spec"]["template"]["spec"]["initContainers"]
    made = [f"{it['args'][0]} {it['env'][0]['value'].split('.')[0][-1]}" for it in containers]
    assert ", ".join(made) == steps
