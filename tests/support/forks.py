"""Running `pgcontext-rerank serve` in a new process that has its libraries imported already.

Importing them takes longer than most tests do. The demo's and the standalone tests still start
the command itself.
"""

import gc
import multiprocessing
import os
import resource
import subprocess
from contextlib import contextmanager
from unittest import mock

from tools.front import USUAL_FILE_LIMIT, Front

FORKS = multiprocessing.get_context("forkserver")
# Each child imports the package `support`, and so pytest.
FORKS.set_forkserver_preload(["pytest", "pgcontext_rerank.cli", "pgcontext_rerank.server.startup"])


class Process(FORKS.Process):
    """Adds the methods of Popen that the tests use."""

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.name, timeout)
        return self.exitcode


def run_command(arguments, environment, log, constants):
    gc.freeze()  # A collection would copy every page that is shared with the parent.
    from pgcontext_rerank.cli import main

    os.environ.clear()
    os.environ.update(environment)
    resource.setrlimit(resource.RLIMIT_NOFILE, [USUAL_FILE_LIMIT] * 2)
    with log.open("ab") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    for name, value in constants.items():
        mock.patch(name, value).start()
    main(arguments, prog_name="pgcontext-rerank")


@contextmanager
def serving_http(dsn, secret, log, *arguments, constants=None):
    """Serve on a free port of loopback. `constants` replaces values by their dotted names."""
    command = ["serve", "--dsn", dsn, "--port", "0", *map(str, arguments)]
    environment = os.environ | {"PGCONTEXT_JWT_SECRET": secret}
    log.touch()
    process = Process(target=run_command, args=(command, environment, log, constants or {}))
    process.start()
    try:
        yield Front(process, log).once_listening()
    finally:
        process.kill()
        process.wait()
