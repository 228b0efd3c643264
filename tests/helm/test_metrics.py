"""The alerts and the dashboard, against what a real replica and a real etcd export."""

import os
import re
import subprocess

import httpx
from tools import eventually, queries, run

POLICY = '[namespace.default.limit.calls]\nmax = 20\nwindow = "1h"\n'


def scrape(*urls):
    """Each metric's labels in Prometheus, which adds three and renames a metric's own."""
    text = "".join(httpx.get(url, trust_env=False).text for url in urls)
    samples = re.findall(r"(?m)^(\w+)(\S*) ", text.replace("namespace=", "exported_namespace="))
    return {
        metric: {"namespace", "job", "pod", *re.findall(r'(\w+)="', labels)}
        for metric, labels in samples
    }


def missing(query, scraped):
    metrics = re.findall(r"(\w+)\{", query)
    assert metrics, query
    grouped = ", ".join(re.findall(r"by \((.*?)\)", query))
    labels = {*re.findall(r'(\w+)=~?"', query), *re.findall(r"\w+", grouped)}
    return [metric for metric in metrics if not labels <= scraped.get(metric, set())]


def test_every_metric_and_label_exists(processes, tmp_path):
    semel, policy, clients = os.environ["SEMEL_BINARY"], tmp_path / "policy", tmp_path / "clients"
    policy.write_text(POLICY)
    made = subprocess.run([semel, "token", "test"], capture_output=True, text=True, check=True)
    clients.write_text(made.stdout)
    [token] = re.findall(r"semel_\S+", made.stderr)
    etcd = processes.etcd()
    flags = [f"--etcd={etcd.url}", f"--policy={policy}", f"--clients={clients}"]
    replicas = [processes.semel("serve", *flags) for _ in range(2)]
    ledger = "--ledger=" + ",".join(replica.url for replica in replicas)

    # A counter appears once it has counted: a rejection, then refusals and a contended write.
    assert subprocess.run([semel, "list", ledger], capture_output=True).returncode == 4
    run(semel, "bench", ledger, f"--token={token}", "--scopes=1", "--operations=200")

    urls = [replica.ready_url.replace("readyz", "metrics") for replica in replicas]
    urls.append(f"{etcd.url}/metrics")
    eventually("a scan has ended", lambda: "semel_records_abandoned" in scrape(*urls), seconds=60)
    scraped = scrape(*urls)
    assert [metric for query in queries() for metric in missing(query, scraped)] == []
    assert missing("sum by (typo) (semel_calls_total{})", scraped) == ["semel_calls_total"]
    assert missing('semel_typo{job="a"}', scraped) == ["semel_typo"]
