"""Puts the built extension inside the wheel, for `pgcontext-rerank install`."""

import subprocess
import sys
import tempfile
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ExtensionHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._output = tempfile.TemporaryDirectory()
        if version != "editable":  # There it would go stale; a checkout has `make install`.
            script = f"{self.root}/extension/build.py"
            subprocess.run([sys.executable, script, self._output.name], check=True)
            build_data["force_include"][self._output.name] = "pgcontext_rerank/extension"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._output.cleanup()
