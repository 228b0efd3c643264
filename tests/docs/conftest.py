import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def program(root):
    """The `semel` that the manual is checked against."""
    return Path(os.environ.get("SEMEL_BINARY", root / "target/debug/semel")).resolve(strict=True)
