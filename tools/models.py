"""Manifests for the demo, the benchmarks and the tests."""

import fcntl
import hashlib
import json
import os
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pgcontext_worker import manifest

from .cluster import GROUP, ROOT

MINILM = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
# as-x86.sh names an emulated Python.
EMULATED = os.environ.get("WORKER_PYTHON", "").split()
WORKER = [*(EMULATED or [sys.executable]), "-m", "pgcontext_worker"]


def imported(model: str = MINILM, *options: str) -> Path:
    """A real model's manifest. It is imported again whenever the importing code changes."""
    package = ROOT / "worker/pgcontext_worker"
    recipe = hashlib.sha256(repr((model, options, EMULATED)).encode())
    for path in sorted([*package.glob("importing/*.*"), package / "encoder.py"]):
        recipe.update(path.read_bytes())
    folder = ROOT / ".cache/models" / recipe.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / manifest.FILE_NAME).exists():
            command = [*WORKER, "import", model, "--out", str(folder), *options]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder / manifest.FILE_NAME


def variant(original: Path, folder: Path, **changes: Any) -> Path:
    """The same artifacts under a changed manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in original.parent.iterdir():
        if path != original:
            (folder / path.name).symlink_to(path)
    return manifest.write(folder, json.loads(original.read_bytes()) | changes)


def fixture(folder: Path, weights: tuple[float, ...] = (-1, 3, 1, 0.5), **overrides: Any) -> Path:
    """A manifest for linear_pair_v1, the scorer that costs nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    artifact = folder / "weights.bin"
    artifact.write_bytes(b"PGLPAIR1" + struct.pack("<4d", *weights))
    own_fields = manifest.describe_artifact(artifact) | {
        "tokenizer_revision": "ascii_tokens_v1",
        "max_query_tokens": 65536,
        "max_document_tokens": 65536,
    }
    return manifest.write(
        folder, manifest.compose("linear_pair_v1", "fixture", 7, own_fields) | overrides
    )


@contextmanager
def serving(address: str, log: Path, *arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    """A `serve` process that a throwaway cluster may connect to."""
    command = [*WORKER, "serve", "--listen", address, "--socket-group", GROUP, "--exit-with-stdin"]
    with log.open("wb") as stderr:
        process = subprocess.Popen(
            [*command, *map(str, arguments)], stdin=subprocess.PIPE, stderr=stderr
        )
    with process:
        try:
            while b'"listening"' not in log.read_bytes():
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.01)
            yield process
        finally:
            process.kill()
