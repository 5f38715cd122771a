"""Where a worker listens, and how to start one."""

import json
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pgcontext_engine.workers.addresses import Address

from .errors import WorkerError

# A spawned worker gets only these variables, so no database credential can be among them.
INHERITED = (
    "PATH LANG LC_ALL TMPDIR PYTHONPATH LD_LIBRARY_PATH CUDA_VISIBLE_DEVICES SSL_CERT_FILE "
    "SSL_CERT_DIR HTTPS_PROXY https_proxy NO_PROXY no_proxy"
)
STOP_SECONDS = 5


@dataclass(frozen=True)
class Worker:
    """A `pgcontext-worker serve` at unix:PATH or tcp:HOST:PORT.

    Each call makes its own connection, so threads and tasks may share one Worker. Name a
    `model` if it serves several. Beyond loopback, `tls` is required.
    """

    address: str
    model: str | None = None
    model_revision: int | None = None
    tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        if not (Address.parse(self.address).is_local or self.tls):
            raise ValueError("an address beyond loopback needs tls")

    @classmethod
    @contextmanager
    def spawn(
        cls, manifest: str | os.PathLike[str], start_timeout: float = 120
    ) -> Iterator["Worker"]:
        """Run a private worker for the length of a `with` block. Blocks until it is ready."""
        with tempfile.TemporaryDirectory(prefix="pgcontext-", dir="/tmp") as folder:
            path = f"{folder}/worker.sock"
            command = [
                sys.executable,
                "-P",
                "-m",
                "pgcontext_worker",
                "serve",
                "--quiet",
                "--exit-with-stdin",
            ]
            process = subprocess.Popen(
                [*command, f"--manifest={os.fspath(manifest)}", f"--listen=unix:{path}"],
                stdin=subprocess.PIPE,
                env=_environment(Path(manifest)),
                start_new_session=True,
            )
            try:
                _wait_until_listening(process, path, time.monotonic() + start_timeout)
                yield cls(f"unix:{path}")
            finally:
                process.terminate()
                try:
                    process.communicate(timeout=STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()


def _environment(manifest: Path) -> dict[str, str]:
    names = INHERITED.split()
    try:
        path = manifest / "manifest.json" if manifest.is_dir() else manifest
        credential = json.loads(path.read_bytes())["credential"]
        names += [credential, credential + "_FILE"]
    except (OSError, ValueError, LookupError, TypeError):
        pass  # It names no secret, or the worker will say what is wrong with it.
    return {name: os.environ[name] for name in names if name in os.environ}


def _wait_until_listening(process: subprocess.Popen[bytes], path: str, deadline: float) -> None:
    while process.poll() is None:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                return
        if time.monotonic() > deadline:
            raise WorkerError("the worker did not start within start_timeout")
        time.sleep(0.01)
    raise WorkerError(f"the worker exited with status {process.returncode}; see standard error")
