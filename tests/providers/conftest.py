import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.providers import KEY, provider_server
from support.sql import SENTINEL
from support.worker import run_worker, scoring


@pytest.fixture
def connected(tmp_path, monkeypatch):
    """Makes a manifest, through `connect`, for a provider at the given loopback URLs."""
    monkeypatch.setenv("PROVIDER_KEY", KEY)

    def write(provider, *urls, model="m", options=(), **changes):
        places = [f"--base-url={url}" for url in urls]
        done = run_worker(
            "connect",
            provider,
            "--model",
            model,
            "--out",
            tmp_path,
            "--credential",
            "PROVIDER_KEY",
            *places,
            *options,
        )
        assert done.returncode == 0, done.stderr
        path = Path(done.stdout.decode().strip())
        assert SENTINEL not in path.read_text()
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        return path

    return write


@pytest.fixture
def remote(connected):
    """Starts a provider's server and a worker for it."""
    with ExitStack() as stack:

        def start(provider="cohere", **settings):
            server = stack.enter_context(provider_server(provider))
            scorer = stack.enter_context(scoring(connected(provider, server.url, **settings)))
            return server, scorer

        yield start
