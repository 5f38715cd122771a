"""Running `pgcontext-rerank serve`, for the demo and the tests."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("pgcontext-rerank"))


@contextmanager
def serving_http(dsn: str, secret: str, log: Path, *arguments: object) -> Iterator[str]:
    """Yields its URL, on a free port of loopback."""
    command = [COMMAND, "serve", "--dsn", dsn, "--port", "0", *map(str, arguments)]
    with log.open("wb") as output:
        environment = os.environ | {"PGCONTEXT_JWT_SECRET": secret}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    with process:
        try:
            while not (url := re.search(r"(http://\S+) ", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.02)
            yield url[1]
        finally:
            process.kill()
