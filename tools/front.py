"""Running `pgcontext-rerank serve`, for the demo and the tests."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = str(Path(sys.executable).with_name("pgcontext-rerank"))
USUAL_FILE_LIMIT = 1024


class Front(NamedTuple):
    process: subprocess.Popen[bytes]
    log: Path

    def events(self, name: str) -> list[dict[str, Any]]:
        lines = self.log.read_text().split("\n")[:-1]  # The last may be half written.
        return [json.loads(line) for line in lines if f'"event":"{name}"' in line]

    @property
    def url(self) -> str:
        return str(self.events("listening")[0]["url"])

    def once_listening(self) -> "Front":
        """Wait until it listens. If it exits first, raise an error that holds its log."""
        while not self.events("listening"):
            if self.process.poll() is not None:
                raise RuntimeError(self.log.read_text())
            time.sleep(0.02)
        return self


@contextmanager
def serving_http(dsn: str, secret: str, log: Path, *arguments: object) -> Iterator[Front]:
    """On a free port of loopback."""
    command = [COMMAND, "serve", "--dsn", dsn, "--port", "0", *map(str, arguments)]
    with log.open("wb") as output:
        environment = os.environ | {"PGCONTEXT_JWT_SECRET": secret}
        limited = ["sh", "-c", f'ulimit -n {USUAL_FILE_LIMIT} && exec "$@"', "-", *command]
        process = subprocess.Popen(limited, stdout=output, stderr=output, env=environment)
    with process:
        try:
            yield Front(process, log).once_listening()
        finally:
            process.kill()
