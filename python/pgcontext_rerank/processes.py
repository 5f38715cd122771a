"""Private workers: child processes that get no database credential."""

import atexit
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from .errors import WorkerError

# A private worker gets only these variables, so no database credential can be among them.
INHERITED_VARIABLES = (
    "PATH LANG LC_ALL TMPDIR PYTHONPATH LD_LIBRARY_PATH CUDA_VISIBLE_DEVICES SSL_CERT_FILE "
    "SSL_CERT_DIR HTTPS_PROXY https_proxy NO_PROXY no_proxy"
)
COMMAND = [sys.executable, "-P", "-m", "pgcontext_worker", "serve", "--quiet", "--exit-with-stdin"]
START_TIMEOUT = 120
STOP_TIMEOUT = 5
RESTART_DELAY = 5


class PrivateWorker:
    def __init__(self, manifest: Path, start_timeout: float = START_TIMEOUT) -> None:
        """Blocks until it is ready."""
        self._folder = tempfile.mkdtemp(prefix="pgcontext-", dir="/tmp")
        self._path = f"{self._folder}/worker.sock"
        self.address = f"unix:{self._path}"
        self._process = subprocess.Popen(
            [*COMMAND, f"--manifest={manifest}", f"--listen={self.address}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,  # Ours may be a protocol's.
            env=_environment(manifest),
            start_new_session=True,
        )
        try:
            self._wait_until_listening(start_timeout)
        except BaseException:
            self.stop()
            raise

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        self._process.terminate()
        try:
            self._process.wait(STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _wait_until_listening(self, seconds: float) -> None:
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
    """A process has one worker for each manifest, however many searches name it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()  # A signal handler may call stop.
        self._workers: dict[Path, PrivateWorker] = {}
        self._next_restart: dict[Path, float] = {}

    def address(self, manifest: Path) -> str:
        """It starts the worker if that has not been started, or has died."""
        with self._lock:
            if manifest not in self._workers:
                self._workers[manifest] = PrivateWorker(manifest)
            elif not self._workers[manifest].is_running:
                self._restart(manifest)
            return self._workers[manifest].address

    def _restart(self, manifest: Path) -> None:
        """If that fails, the dead one's address stays, and calls find a worker that is down."""
        if time.monotonic() < self._next_restart.get(manifest, 0):
            return
        self._workers[manifest].stop()
        try:
            self._workers[manifest] = PrivateWorker(manifest)
        except WorkerError:
            self._next_restart[manifest] = time.monotonic() + RESTART_DELAY

    def stop(self) -> None:
        with self._lock:
            while self._workers:
                self._workers.popitem()[1].stop()


shared = _SharedWorkers()
atexit.register(shared.stop)
os.register_at_fork(after_in_child=shared.reset)  # They are the parent's to stop.


def _environment(manifest: Path) -> dict[str, str]:
    names = INHERITED_VARIABLES.split()
    try:
        path = manifest / "manifest.json" if manifest.is_dir() else manifest
        credential = json.loads(path.read_bytes())["credential"]
        names += [credential, credential + "_FILE"]
    except (OSError, ValueError, LookupError, TypeError):
        pass  # It names no secret, or the worker will say what is wrong with it.
    return {name: os.environ[name] for name in names if name in os.environ}
