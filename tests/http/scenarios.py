"""Reads scenarios.yaml."""

from pathlib import Path

from written import read_scenarios

SCENARIO_FIELDS = {"needs", "namespace", "options", "runs"}
STEP_FIELDS = {"after", "send", "key", "headers", "body", "client", "api", "committed", "scope"}
STEP_FIELDS |= {"gets", "with", "members", "api_sees", "used"}


def load():
    """Each scenario, with all its options."""
    path = Path(__file__).with_name("scenarios.yaml")
    for scenario in read_scenarios(path, SCENARIO_FIELDS, STEP_FIELDS):
        scenario["options"] = {
            "namespace": scenario.get("namespace", "default"),
            "scope": "header:X-Api-Key",
            **scenario.get("options", {}),
        }
        yield scenario
