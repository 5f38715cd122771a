"""Earlier releases, from this repository's history, for the tests and the benchmarks."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .cluster import ROOT, Installation

COMMITS = {"0.1.0": "9db601a", "0.2.0": "8aa1e19"}


def checkout(version: str, folder: Path) -> Path:
    """This needs a clone with its history."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMITS[version]])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def environment(folder: Path) -> dict[str, str]:
    """Return the variables under which Python imports the packages of that checkout."""
    return {**os.environ, "PYTHONPATH": f"{folder}/engine:{folder}/worker:{folder}/python"}


def run_command(folder: Path, dsn: str, *arguments: object) -> None:
    """Run the `pgcontext-rerank` of that checkout."""
    main = "from pgcontext_rerank.cli import main; main()"
    command = [sys.executable, "-c", main, *map(str, arguments), "--dsn", dsn]
    subprocess.run(command, env=environment(folder), check=True, capture_output=True)


def offer(version: str, installation: Installation) -> None:
    """Let CREATE EXTENSION ... VERSION install that release."""
    with tempfile.TemporaryDirectory() as name:
        folder = checkout(version, Path(name))
        subprocess.run([sys.executable, folder / "extension/build.py", folder / "out"], check=True)
        script = f"pgcontext_rerank--{version}.sql"
        shutil.copyfile(folder / "out" / script, installation.extensions / script).chmod(0o644)
