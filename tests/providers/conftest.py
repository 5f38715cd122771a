import json
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

from pgcontext_worker.cli import connect
from support.providers import KEY, provider_server
from support.sql import SENTINEL
from support.worker import scoring


@pytest.fixture
def connected(tmp_path, monkeypatch):
    """Makes a manifest, through `connect`, for a provider at the given loopback URLs."""
    monkeypatch.setenv("PROVIDER_KEY", KEY)

    def write(provider, *urls, model="m", options=(), **changes):
        places = [f"--base-url={url}" for url in urls]
        arguments = (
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
        # It only writes a file. test_connect.py runs it as a process.
        done = CliRunner().invoke(connect, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        path = Path(done.stdout.strip())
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
