"""Reads scenarios as the tests of HTTP and of gRPC write them."""

import json
import re

import yaml


def read_scenarios(path, scenario_fields, step_fields):
    """One scenario for each value of an `each`."""
    for written in yaml.safe_load(path.read_text(encoding="utf-8")):
        # A mistyped field would otherwise be a check that is never made.
        assert set(written) <= {"name", "each", "steps", *scenario_fields}, written["name"]
        assert all(set(step) <= step_fields for step in written["steps"]), written["name"]
        for value in written.get("each", [None]):
            scenario = fill(written, "$it", value)
            if "each" in written:
                scenario["name"] += f": {json.dumps(value)}"
            scenario["id"] = re.sub(r"\s+", "_", scenario["name"])
            yield scenario


def fill(tree, name, value):
    if tree == name:
        return value
    if isinstance(tree, str):
        return tree.replace(name, str(value))
    if isinstance(tree, list):
        return [fill(item, name, value) for item in tree]
    if isinstance(tree, dict):
        return {fill(key, name, value): fill(item, name, value) for key, item in tree.items()}
    return tree


def text(written):
    """A string, a `repeat`, or a list of both to join."""
    if isinstance(written, list):
        return "".join(map(text, written))
    if isinstance(written, dict):
        return written["repeat"] * written["times"]
    return written


def lines(headers):
    """A list is several lines of one header, and null is none."""
    return [
        (name, text(line))
        for name, value in headers.items()
        for line in (value if isinstance(value, list) else [value])
        if line is not None
    ]
