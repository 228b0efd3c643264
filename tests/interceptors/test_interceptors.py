"""Runs every scenario and every vector against every server."""

import itertools
import json
import socket
from functools import cache
from types import SimpleNamespace

import pytest

import semel
from callers import NodeCaller, PythonCaller
from rpc_player import Player
from servers import FOLDER, SERVERS, Payments
from written import fill, read_scenarios

STEP_FIELDS = {"after", "call", "request", "metadata", "handler", "caller", "committed"}
STEP_FIELDS |= {"gets", "trailers", "rule", "retry", "record"}
SCENARIOS = list(read_scenarios(FOLDER / "scenarios.yaml", {"options", "runs"}, STEP_FIELDS))
VECTORS = json.loads((FOLDER / "vectors.json").read_text())

every_server = pytest.mark.parametrize("server", SERVERS)


@pytest.fixture(scope="module")
def ledger_url(shared, tmp_path_factory):
    data = f"--data-dir={tmp_path_factory.mktemp('ledger')}"
    return shared.semel("serve", data, f"--policy={FOLDER / 'policy.toml'}").url


@pytest.fixture(scope="module")
def client(ledger_url):
    with semel.Client(ledger_url) as client:
        yield client


@pytest.fixture(scope="module")
def site(shared, ledger_url, tmp_path_factory):
    """Finds a server that has some options, and a caller in another language."""
    # A port that is bound and not listening refuses connections, and nothing else can take it.
    unanswered = shared.enter_context(socket.socket())
    unanswered.bind(("127.0.0.1", 0))
    down = f"http://127.0.0.1:{unanswered.getsockname()[1]}"

    def completed(options):
        return fill({"ledger": ledger_url, "scope": "metadata:x-account", **options}, "$down", down)

    @cache
    def started(server):
        all_options = [completed(scenario.get("options", {})) for scenario in SCENARIOS]
        return shared.start(Payments(server, tmp_path_factory.mktemp(server), all_options))

    @cache
    def caller(kind):
        return shared.enter_context(kind())

    return lambda server, **options: SimpleNamespace(
        folder=started(server).folder,
        address=started(server).having(completed(options)),
        caller=caller(NodeCaller if server.startswith("python") else PythonCaller),
    )


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["id"])
@every_server
def test_scenario(site, client, server, scenario):
    options = scenario.get("options", {})
    with Player(client, options.get("namespace", "default")) as player:
        player.play(site(server, **options), scenario["steps"])
        assert player.runs() == scenario["runs"]


@pytest.mark.parametrize("vector", VECTORS["vectors"], ids=lambda vector: vector["name"])
@every_server
def test_vector(site, client, server, vector):
    """The server replays a record that was made with the vector's fingerprint."""
    committed = {"committed": {"status": 0, "sha256": vector["sha256"]}}
    encodings = [vector["canonical"], *vector["others"]]
    retries = [{"request": bytes.fromhex(encoding), "gets": "replay"} for encoding in encodings]
    Player(client).play(site(server), [committed, *retries])


@every_server
def test_a_request_that_is_too_deep_is_refused(site, client, server):
    for encoding in VECTORS["too_deep"]:
        step = {"request": bytes.fromhex(encoding), "gets": "INVALID_ARGUMENT BAD_REQUEST"}
        Player(client).play(site(server), [step])


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(SERVERS, 2)))
def test_one_server_replays_what_another_stored(site, client, first, second):
    request = {"amount": 5, "labels": dict.fromkeys("abcdef", "é")}
    for handler in ({"code": "OK"}, {"code": "NOT_FOUND", "text": "no Zoë", "detail": "why"}):
        player, step = Player(client), {"request": request, "handler": handler}
        player.play(site(first), [{**step, "gets": handler["code"]}])
        player.play(site(second), [{**step, "gets": "replay"}])
