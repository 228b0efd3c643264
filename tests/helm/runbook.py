"""Runs the runbook's own commands for a lost store, in a test's namespace."""

import re
import textwrap

from tools import ROOT, run

PAGE = (ROOT / "docs/guides/runbook.md").read_text()
SECTION = PAGE.partition("\n## The store is lost\n")[2].partition("\n## ")[0]
LIST, STOP, EMPTY_ETCD, IMPORT, START = re.findall(r"(?s)```sh\n(.*?)```", SECTION)


def follow(namespace, step, backup=""):
    script = textwrap.dedent(step).replace("-n semel ", f"-n {namespace.name} ")
    return run("bash", "-euc", f"BACKUP={backup}\n{script}", cwd=ROOT)
