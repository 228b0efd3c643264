"""Running programs, and rendering the chart."""

import json
import subprocess
import time
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/semel"
MONITORING = {"monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True}}
POSTGRES = {"etcd": {"enabled": False}, "externalPostgres": {"urlSecret": "database"}}


class Failed(Exception):
    """A program exited with an error, whose output is the message."""


def run(*command, exit_codes=(0,), **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode not in exit_codes:
        raise Failed(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def eventually(what, condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.5)
    return result


def render(values, release="semel", chart=CHART):
    """The chart's objects, by "Kind/name"."""
    text = run("helm", "template", release, chart, "-n", "pay", "-f", "-", input=json.dumps(values))
    objects = filter(None, yaml.safe_load_all(text))
    return {f"{it['kind']}/{it['metadata']['name']}": it for it in objects}


def queries(store=None):
    """The PromQL of every alert and panel, with the chart's etcd or with these values."""
    objects = render(MONITORING | (store or {}))
    [group] = objects["PrometheusRule/semel"]["spec"]["groups"]
    panels = json.loads(objects["ConfigMap/semel-dashboard"]["data"]["semel.json"])["panels"]
    targets = [target for panel in panels for target in panel["targets"]]
    return [it["expr"] for it in group["rules"] + targets]
