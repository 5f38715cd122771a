"""A worker's address, and private workers: child processes that get no database credential."""

import atexit
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pgcontext_engine.workers.addresses import Address

from .errors import WorkerError

# A private worker inherits only these, which keeps database credentials away from it.
INHERITED_VARIABLES = (
    "PATH LANG LC_ALL TMPDIR PYTHONPATH LD_LIBRARY_PATH CUDA_VISIBLE_DEVICES SSL_CERT_FILE "
    "SSL_CERT_DIR HTTPS_PROXY https_proxy NO_PROXY no_proxy"
)
WORKER = [sys.executable, "-P", "-m", "pgcontext_worker"]
COMMAND = [*WORKER, "serve", "--quiet", "--exit-with-stdin"]
START_TIMEOUT = 120
STOP_TIMEOUT = 5
RESTART_DELAY = 5


@dataclass(frozen=True)
class Worker:
    """A `pgcontext-worker serve` at unix:PATH or tcp:HOST:PORT.

    Each call makes its own connection, so threads and tasks may share one Worker. Name a
    `model` if it serves several. Any host but loopback requires `tls`.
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
        cls, manifest: str | os.PathLike[str], start_timeout: float = START_TIMEOUT
    ) -> Iterator["Worker"]:
        """Run a private worker for the length of a `with` block. Blocks until it is ready."""
        with closing(PrivateWorker(Path(manifest))) as private:
            private.wait_until_listening(start_timeout)
            yield cls(private.address)


class PrivateWorker:
    def __init__(self, manifest: Path) -> None:
        require_unix()
        self._is_listening = False
        self._folder = tempfile.mkdtemp(prefix="pgcontext-", dir="/tmp")
        self._path = f"{self._folder}/worker.sock"
        self.address = f"unix:{self._path}"
        self._process = subprocess.Popen(
            [*COMMAND, f"--manifest={manifest}", f"--listen={self.address}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # This process may be speaking MCP on its own stdout.
            env=_environment(manifest),
            start_new_session=True,
        )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._process.terminate()
        try:
            self._process.wait(STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def wait_until_listening(self, seconds: float = START_TIMEOUT) -> None:
        """Block until it has started, or else stop it."""
        if not self._is_listening:
            try:
                self._wait(seconds)
            except BaseException:
                self.close()
                raise
            self._is_listening = True

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.is_running:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(self._path) == 0:
                    return
            if time.monotonic() > deadline:
                raise WorkerError(f"the worker did not start within {seconds} seconds")
            time.sleep(0.01)
        status = self._process.returncode
        raise WorkerError(f"the worker exited with status {status}; see standard error")


class _SharedWorkers:
    """Keeps one worker for each manifest in this process, however many searches use it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()  # A signal handler may call stop.
        self._workers: dict[Path, PrivateWorker] = {}
        #: Each is held while its worker starts, so that the other workers' callers need not wait.
        self._starting: dict[Path, threading.Lock] = {}
        self._next_restart: dict[Path, float] = {}

    def start(self, manifests: Iterable[Path]) -> None:
        """Start workers without waiting for them, so that they load their models at the same time."""
        with self._lock:
            for manifest in set(manifests) - self._workers.keys():
                self._workers[manifest] = PrivateWorker(manifest)

    def address(self, manifest: Path) -> str:
        """Return the worker's address, starting the worker if it is not running."""
        with self._starting.setdefault(manifest, threading.Lock()):
            with self._lock:
                self.start([manifest])
                worker = self._workers[manifest]
            try:
                worker.wait_until_listening()
            except BaseException:
                self._workers.pop(manifest, None)
                raise
            return (worker if worker.is_running else self._restart(manifest, worker)).address

    def _restart(self, manifest: Path, stopped: PrivateWorker) -> PrivateWorker:
        """Return a new worker. On failure the old one stays, so calls see it as unavailable."""
        if time.monotonic() < self._next_restart.get(manifest, 0):
            return stopped
        stopped.close()
        try:
            restarted = PrivateWorker(manifest)
            restarted.wait_until_listening()
        except WorkerError:
            self._next_restart[manifest] = time.monotonic() + RESTART_DELAY
            return stopped
        self._workers[manifest] = restarted
        return restarted

    def stop(self) -> None:
        with self._lock:
            while self._workers:
                self._workers.popitem()[1].close()


shared_workers = _SharedWorkers()
atexit.register(shared_workers.stop)
if hasattr(os, "register_at_fork"):  # Only the parent may stop its workers.
    os.register_at_fork(after_in_child=shared_workers.reset)


def require_unix() -> None:
    if sys.platform == "win32":
        raise WorkerError(
            "running a model needs Linux or macOS. Start `pgcontext-worker serve` in WSL or in a container, "
            "and name the model by its address, as tcp:HOST:PORT"
        )


def _environment(manifest: Path) -> dict[str, str]:
    names = INHERITED_VARIABLES.split()
    try:
        path = manifest / "manifest.json" if manifest.is_dir() else manifest
        credential = json.loads(path.read_bytes())["credential"]
        names += [credential, credential + "_FILE"]
    except (OSError, ValueError, LookupError, TypeError):
        pass  # The manifest names no credential, or is invalid, which the worker will report.
    return {name: os.environ[name] for name in names if name in os.environ}
