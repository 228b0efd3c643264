"""Runs a page's `console` blocks in one shell, and checks the output that they show."""

import os
import re
import shlex
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pytest

PATIENCE_SECONDS = 120
END_OF_STEP = "--- end of step ---"


@dataclass
class Step:
    command: str
    shown: str = ""


def steps_of(page):
    steps = []
    for block in re.findall(r"^```console\n(.*?)^```", page, re.M | re.S):
        for line in block.splitlines():
            if line.startswith("$ "):
                steps.append(Step(line[2:]))
            elif line.startswith("> "):
                steps[-1].command += "\n" + line[2:]
            else:
                steps[-1].shown += line + "\n"
    return steps


def fits(shown, printed):
    """Whether the text is what is shown, white space aside, where `...` stands for anything."""
    pieces = "".join(shown.split()).split("...")
    return re.fullmatch(".*".join(map(re.escape, pieces)), "".join(printed.split())) is not None


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [str(listener.getsockname()[1]) for listener in held]


class Terminal:
    """A shell in a process group of its own, so that its background jobs end with it."""

    def __init__(self, root, folder, environment):
        self.output, self.errors = folder / "output", folder / "errors"
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.shell = subprocess.Popen(
                ["bash"],
                cwd=root,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                text=True,
                start_new_session=True,
            )

    def run(self, step):
        start = len(self.output.read_text())
        print(step.command, f'echo "{END_OF_STEP} $?"', sep="\n", file=self.shell.stdin, flush=True)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            text = self.output.read_text()[start:]
            end = re.search(rf"{END_OF_STEP} (\d+)\n", text)
            printed = text.replace(end[0], "") if end else text
            if end and end[1] == "0" and fits(step.shown, printed):
                return
            # A server in the background prints after its command has returned.
            may_print_more = not end or step.command.endswith("&")
            assert may_print_more and time.monotonic() < deadline, (
                f"$ {step.command}\n{text}\nbut the page shows\n{step.shown}\n"
                f"Standard error so far:\n{self.errors.read_text()}"
            )
            time.sleep(0.05)

    def close(self):
        with suppress(ProcessLookupError):
            os.killpg(self.shell.pid, signal.SIGKILL)
        self.shell.communicate()


@pytest.mark.parametrize(
    ("name", "known_command"),
    [("tutorial.md", "semel resolve"), ("guides/metering.md", "semel reset-usage")],
)
def test_a_page_prints_what_it_shows(root, program, tmp_path, name, known_command):
    ports = dict(zip(["3000", "8080", "50051"], free_ports(3), strict=True))
    page = (root / "docs" / name).read_text()
    steps = steps_of(re.sub(rf"\b({'|'.join(ports)})\b", lambda port: ports[port[0]], page))
    assert any(step.command.startswith(known_command) for step in steps)

    # The page relies on the default ports, which may be taken. This `semel` has other defaults.
    wrapper = tmp_path / "semel"
    wrapper.write_text(f"""#!/bin/sh
export SEMEL_LEDGER=http://127.0.0.1:{ports["50051"]} SEMEL_OPS_LISTEN=127.0.0.1:0
case $1 in
  serve) export SEMEL_LISTEN=127.0.0.1:{ports["50051"]} ;;
  gateway) export SEMEL_LISTEN=127.0.0.1:{ports["8080"]} ;;
esac
exec {shlex.quote(str(program))} "$@"
""")
    wrapper.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}

    terminal = Terminal(root, tmp_path, environment)
    try:
        for step in steps:
            terminal.run(step)
    finally:
        terminal.close()


def test_output_fits_only_what_is_shown():
    assert fits('201\n...\n{"id": 3}', '201\r\ndate: today\r\n\r\n{"id": 3}\n')
    assert not fits('201\n...\n{"id": 3}', '201\r\n\r\n{"id": 4}\n')
    assert not fits("", "a surprise")
