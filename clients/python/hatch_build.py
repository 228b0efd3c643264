"""Generates `semel.v1` from the repository's protos whenever the wheel is built."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GenerateStubs(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root, "src")
        protos = Path(self.root, "../../proto").resolve(strict=True)
        outputs = [f"--{kind}_out={source}" for kind in ("python", "pyi", "grpc_python")]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={protos}"]
        subprocess.run([*protoc, *outputs, *sorted(protos.glob("semel/v1/*.proto"))], check=True)
        (source / "semel/v1/__init__.py").touch()
