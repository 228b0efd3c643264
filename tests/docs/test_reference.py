"""Every name that a user can meet is in docs/reference.

Each list of names comes from the program or its source, so a new name fails until it is documented.
Each test also looks for a name that it knows, so that a search which stops matching cannot pass.
"""

import re
import subprocess

import pytest
import yaml

UNIT_SUFFIXES = "(_seconds|_bytes)?(_total)?"


@pytest.fixture(scope="module")
def reference(root):
    return {page.stem: page.read_text() for page in (root / "docs/reference").glob("*.md")}


def source(root, pattern):
    """The text of the files that match, less the tests among them."""
    files = [file for file in root.glob(pattern) if "tests" not in str(file.relative_to(root))]
    return "\n".join(file.read_text().partition("#[cfg(test)]\nmod tests {")[0] for file in files)


def has_word(text, pattern):
    return re.search(rf"(?<![\w-]){pattern}(?![\w-])", text) is not None


def code_in(page):
    """The page's code spans. A setting called `wait` is not documented by the English word."""
    return "\n".join(re.findall(r"`([^`\n]+)`", page))


def commands(program, command=()):
    """Yields every command, with the flags that its help lists."""
    text = subprocess.check_output([program, *command, "--help"], text=True)
    flags = set(re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", text, re.M))
    yield " ".join(["semel", *command]), flags - {"--help"}
    listing = re.search(r"^Commands:\n((?: .*\n)+)", text, re.M)
    for name in re.findall(r"^  (\S+)", listing[1], re.M) if listing else []:
        if name != "help":
            yield from commands(program, (*command, name))


def test_every_flag_is_on_the_page_of_its_command(program, reference):
    found = dict(commands(program))
    assert "--data-dir" in found["semel serve"] and "--namespace" in found["semel get"]

    # Commands that open a store share the flags that `semel serve` lists under this heading.
    store_flags = re.search(r"^### The store\n(.*?)^#", reference["serve"], re.M | re.S)[1]

    missing = []
    for command, flags in found.items():
        # A command that has a page of its own is named in the page's title.
        own = [page for page in reference.values() if page.startswith(f"# `{command}`")]
        page = own[0] if own else reference["commands"] + store_flags
        names = [command, *sorted(flags)]
        missing += [f"{command}: {name}" for name in names if not has_word(code_in(page), name)]
    assert not missing, "\n".join(missing)


def policy_settings(program, file, table="namespace.a"):
    """Yields every setting under the table. `semel check` lists them when it meets a wrong one."""
    file.write_text(f"[{table}]\nno_such_setting = 1\n")
    complaint = subprocess.run([program, "check", file], capture_output=True, text=True).stderr
    known = re.search(r'unknown setting "no_such_setting".*expected one of: (.*)', complaint)
    for name in re.findall(r"\w+", known[1]) if known else []:
        yield name
        # A setting may be a table of settings, as `key` is, or of named tables, as `limit` is.
        inner = list(policy_settings(program, file, f"{table}.{name}"))
        yield from inner or policy_settings(program, file, f"{table}.{name}.a")


def test_every_policy_setting_is_documented(program, reference, tmp_path):
    settings = set(policy_settings(program, tmp_path / "policy.toml"))
    assert {"retention", "unit", "burst", "key_missing", "attribute"} <= settings

    assert [name for name in settings if not has_word(code_in(reference["policy"]), name)] == []


def test_every_metric_is_documented(root, reference):
    # Spans use names of the same form for their attributes, and the reference has those too.
    names = set(re.findall(r'"(semel\.(?!v1\b)[a-z_.]+)"', source(root, "src/**/*.rs")))
    assert {"semel.calls", "semel.store.used", "semel.gateway.attempts"} <= names

    code = code_in("\n".join(reference.values()))
    spellings = {name: name.replace(".", "[._]") + UNIT_SUFFIXES for name in names}
    assert [name for name, spelling in spellings.items() if not has_word(code, spelling)] == []


@pytest.mark.parametrize(
    ("prefix", "known"), [("ERROR_REASON", "OVERLOADED"), ("OUTCOME", "EXEMPT")]
)
def test_every_error_reason_and_outcome_has_a_row(root, reference, prefix, known):
    names = set(re.findall(rf"^ *{prefix}_(\w+) = [1-9]", source(root, "proto/**/*.proto"), re.M))
    assert known in names

    assert [name for name in names if f"\n| {name} |" not in reference["api"]] == []


def test_every_error_code_of_the_gateway_is_documented(root, reference):
    constructor = r'(?:StatusCode::\w+,|unavailable\()\s*"([a-z_]+)"'
    codes = set(re.findall(constructor, source(root, "src/gateway/**/*.rs")))
    assert {"upstream_timeout", "ledger_unavailable"} <= codes

    assert [code for code in codes if f"`{code}`" not in reference["gateway"]] == []


def undocumented_values(values, page, prefix=""):
    for name, value in values.items():
        path = prefix + name
        # A value that Kubernetes defines, such as `resources`, is documented as a whole.
        if re.search(rf"^\|[^|]*`{re.escape(path)}`", page, re.M):
            continue
        if isinstance(value, dict) and value:
            yield from undocumented_values(value, page, f"{path}.")
        else:
            yield path


def test_every_chart_value_has_a_row(root, reference):
    values = yaml.safe_load((root / "helm/semel/values.yaml").read_text())
    assert "etcd.quota" in undocumented_values(values, page="")

    assert list(undocumented_values(values, reference["chart"])) == []
