"""A namespace in kubectl's current context, and releases of the chart in it."""

import base64
import json
import os
import re
import secrets
import subprocess
import urllib.request
from contextlib import contextmanager

from tools import CHART, ROOT, Failed, eventually, run

QUICK = ROOT / "tests/helm/quick.yaml"


class Namespace:
    def __init__(self):
        self.name = f"semel-test-{secrets.token_hex(3)}"

    def kubectl(self, *arguments, **options):
        return run("kubectl", "-n", self.name, *arguments, **options)

    def helm(self, *arguments, **options):
        return run("helm", "-n", self.name, *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def create(self, kind, name, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "-f", "-", input=json.dumps(manifest))

    def secret(self, name, key):
        return base64.b64decode(self.get("secret", name)["data"][key]).decode()

    @contextmanager
    def forward(self, target, port):
        """Yields a local address that leads to a pod's port."""
        command = ["kubectl", "-n", self.name, "port-forward", target, f":{port}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            try:
                address = re.search(rb"127\.0\.0\.1:\d+", child.stdout.readline())
                if not address:
                    raise Failed(f"cannot forward to {target}")
                yield address[0].decode()
            finally:
                child.kill()

    def fetch(self, pod, port, path):
        with self.forward(pod, port) as address:
            return urllib.request.urlopen(f"http://{address}{path}", timeout=60).read().decode()


class Release:
    def __init__(self, namespace, name, values):
        self.namespace, self.name, self.values = namespace, name, values

    def apply(self, *flags, **changes):
        """Installs or upgrades, without waiting. The changes are kept if that succeeds."""
        values = self.values | changes
        flags += ("-f", QUICK, "-f", os.environ.get("HELM_VALUES") or os.devnull, "-f", "-")
        self.namespace.helm("upgrade", "-i", self.name, CHART, *flags, input=json.dumps(values))
        self.values = values

    def pods(self, component):
        labels = f"app.kubernetes.io/instance={self.name},app.kubernetes.io/component={component}"
        return {
            pod["metadata"]["name"]: pod for pod in self.namespace.get("pod", "-l", labels)["items"]
        }

    def ready(self, component):
        return [name for name, pod in self.pods(component).items() if is_ready(pod)]

    def settle(self):
        """Waits until every pod is up to date and ready, and the old ones have gone."""
        labels = f"app.kubernetes.io/instance={self.name}"
        for workload in self.namespace.get("statefulset,deployment", "-l", labels)["items"]:
            name = workload["metadata"]["name"]
            component = workload["metadata"]["labels"]["app.kubernetes.io/component"]
            self.namespace.kubectl("rollout", "status", workload["kind"], name, "--timeout=5m")
            self.wait_for(component, workload["spec"]["replicas"])

    def wait_for(self, component, count):
        eventually(
            f"{count} {component} pods are ready",
            lambda: list(map(is_ready, self.pods(component).values())) == [True] * count,
        )

    def etcdctl(self, *arguments, member=0):
        pod = f"{self.name}-etcd-{member}"
        return self.namespace.kubectl(
            "exec", pod, "--", "etcdctl", "--command-timeout=1m", *arguments
        )

    def helm_test(self):
        output = self.namespace.helm("test", self.name, "--logs")
        assert re.search(r"(?m)^new +1 ", output), output
        assert re.search(r"(?m)^replay +[1-9]", output), output

    def follow_notes(self, folder):
        """Runs the commands that `helm install` printed, but on a free port."""
        notes = self.namespace.helm("get", "notes", self.name).splitlines()
        forward, *commands = [line for line in notes if line.startswith("  ")]
        *_, service, ports = forward.split()
        with self.namespace.forward(service, ports.split(":")[1]) as address:
            script = "\n".join(commands).replace("localhost:50051", address)
            return json.loads(run("bash", "-euc", script, cwd=folder))

    def run_now(self, cron_job):
        """Runs a CronJob to its end, and returns the pod that succeeded."""
        job = f"{cron_job}-{secrets.token_hex(3)}"
        self.namespace.kubectl("create", "job", job, f"--from=cronjob/{self.name}-{cron_job}")
        self.namespace.kubectl("wait", f"job/{job}", "--for=condition=Complete", "--timeout=5m")
        found = self.namespace.get("pod", f"-ljob-name={job}")["items"]
        [pod] = [it["metadata"]["name"] for it in found if it["status"]["phase"] == "Succeeded"]
        return pod

    def defragment(self):
        """Returns the output of each member's turn."""
        pod = self.run_now("etcd-defrag")
        return [self.namespace.kubectl("logs", pod, "-c", f"defrag-{n}") for n in range(3)]

    def back_up(self):
        """Returns the number of records, and the file's name."""
        log = self.namespace.kubectl("logs", self.run_now("backup"))
        records, file = re.search(r"(?s)Exported ([\d,]+) rec.*/backups/(\S+export)", log).groups()
        return int(records.replace(",", "")), file


def is_ready(pod):
    conditions = {it["type"]: it["status"] for it in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
