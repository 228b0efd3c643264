"""Runs every scenario against every edge."""

import socket
from types import SimpleNamespace

import pytest

from edges import EDGES, FOLDER, Application, Gateways, lacks
from player import Player
from processes import Processes
from scenarios import load
from written import fill

SCENARIOS = list(load())
LACKS = {edge: lacks(edge) for edge in EDGES}
CASES = [
    pytest.param(edge, scenario, id=f"{edge}-{scenario['id']}")
    for edge in EDGES
    for scenario in SCENARIOS
    if scenario.get("needs") not in LACKS[edge]
]


@pytest.fixture(scope="module")
def edge(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with Processes(tmp_path_factory) as processes, socket.socket() as unanswered:
        data = f"--data-dir={tmp_path_factory.mktemp('ledger')}"
        ledger = processes.semel("serve", data, f"--policy={FOLDER / 'policy.toml'}").url
        # A port that is bound and not listening refuses connections, and nothing else can take it.
        unanswered.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{unanswered.getsockname()[1]}"

        def options_of(scenario):
            return fill({"ledger": ledger, **scenario["options"]}, "$down", down)

        if request.param == "gateway":
            running = Gateways(processes, folder)
        else:
            running = Application(processes, request.param, folder, [*map(options_of, SCENARIOS)])
        yield SimpleNamespace(
            folder=folder, ledger=ledger, find=lambda it: running.having(options_of(it))
        )


@pytest.mark.parametrize(("edge", "scenario"), CASES, indirect=["edge"], scope="module")
def test(edge, scenario):
    with Player(scenario, edge.folder, edge.ledger, *edge.find(scenario)) as player:
        player.play()
