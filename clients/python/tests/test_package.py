"""The wheel as installed, and the README's programs as written."""

import re
from importlib import metadata
from pathlib import Path

import httpx

import semel
from api import serving
from semel.v1 import ledger_pb2 as pb

FOLDER = Path(__file__).parents[1]


def run_example(number, ledger):
    programs = re.findall(r"```python\n(.*?)```", (FOLDER / "README.md").read_text(), re.DOTALL)
    names = {"__name__": "readme"}
    exec(programs[number].replace("http://127.0.0.1:50051", ledger.url), names)
    return names


def test_the_wheel_is_what_runs_and_has_its_types():
    assert not Path(semel.__file__).is_relative_to(FOLDER)
    files = {str(file) for file in metadata.files("semel-client")}
    assert {"semel/py.typed", "semel/v1/ledger_pb2.pyi", "semel/v1/admin_pb2_grpc.py"} <= files


def test_the_readme_protects_an_application(ledger):
    headers = {"X-Api-Key": "readme", "Idempotency-Key": "key"}
    with serving(run_example(0, ledger)["app"]) as url, httpx.Client(trust_env=False) as http:
        first, again = (http.post(f"{url}/payouts", headers=headers, timeout=None) for _ in "12")
    assert (first.status_code, again.headers["idempotent-replayed"]) == (201, "true")
    assert first.json() == again.json()


def test_the_readme_runs_work_once(ledger, capsys):
    for _ in range(2):
        run_example(1, ledger)
    paying, *answers = capsys.readouterr().out.splitlines()
    assert paying.startswith("paying")
    assert answers == ["OUTCOME_ACQUIRED 201 b'paid'", "OUTCOME_REPLAYED 201 b'paid'"]


def test_the_readme_protects_a_wsgi_application(ledger):
    http = run_example(2, ledger)["app"].test_client()
    headers = {"X-Api-Key": "readme-wsgi", "Idempotency-Key": "key"}
    first, again = (http.post("/payouts", headers=headers) for _ in "12")
    assert (first.status_code, again.headers["idempotent-replayed"]) == (201, "true")
    assert first.json == again.json


def test_the_readme_handles_a_batch_once(ledger, capsys):
    for _ in range(2):
        run_example(3, ledger)
    assert capsys.readouterr().out.splitlines() == [f"shipping event-{n}" for n in "123"]
    with semel.Client(ledger.url) as client:
        found = client.get(pb.GetRequest(key=pb.Key(scope="shipping", value="event-3")))
    assert found.record.state == pb.STATE_COMMITTED
