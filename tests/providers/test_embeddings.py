"""Embedding models behind OpenAI's format."""

import math

import pytest

from support.providers import provider_server
from support.puppet import letters
from support.searches import create, found, make_notes
from support.sql import SENTINEL, call
from support.worker import run_worker


def unit(vector):
    return pytest.approx([part / math.hypot(*vector) for part in vector])


def test_vectors_land_by_index_after_their_prompts(remote):
    options = ["--query-prompt", "c: ", "--dimensions", "3"]
    server, worker = remote("openai", options=options)
    assert worker.embed(["aaa", " ", "b"]) == [unit([3, 0, 1]), None, unit([0, 1, 1])]
    assert worker.embed(["aaa"], "document") == [unit([3, 0, 0])]
    assert server.requests[0].body["input"] == ["c: aaa", "c: b"]


def test_the_largest_request_fits_the_providers_limits(remote):
    _, worker = remote("openai")
    texts = [f"{number} " + "한" * 10000 for number in range(63)]
    assert worker.embed([*texts, "ab"], "document")[-1] == unit(letters("ab"))


def test_an_outage_is_retried(remote):
    server, worker = remote("openai")
    server.script.extend([(429,), (503,)])
    assert worker.embed(["a"]) == [unit(letters("a"))]


@pytest.mark.parametrize(
    "data",
    [
        SENTINEL,
        [{"index": 0, "embedding": [1, 2]}],
        [{"index": 0, "embedding": [1, 2]}] * 2,
        [{"index": 0, "embedding": [1, 2]}, {"index": 1, "embedding": [1, 2, 3]}],
        [{"index": index, "embedding": [0, 0]} for index in (0, 1)],
        [{"index": index, "embedding": SENTINEL} for index in (0, 1)],
        [{"index": index, "embedding": [1, math.nan]} for index in (0, 1)],
    ],
    ids=str,
)
def test_a_wrong_reply_is_a_failure(remote, data):
    server, worker = remote("openai", max_retries=0)
    server.always = 200, {"data": data}
    assert worker.ask_vectors(["a", "b"])["error"] in ("crash", "partial_output")
    assert SENTINEL not in worker.stop()


def test_openais_key_goes_to_no_other_server_unasked(tmp_path):
    gateway = "--base-url", "https://gateway.invalid/api.openai.com/v1"
    assert (
        run_worker("connect", "openai", "--model", "m", "--out", tmp_path, *gateway).returncode
        == 64
    )
    for options, has_key in (([], True), (["--base-url", "https://models.invalid/v1"], False)):
        run_worker("connect", "openai", "--model", "m", "--out", tmp_path, *options, check=True)
        assert ("OPENAI_API_KEY" in (tmp_path / "manifest.json").read_text()) == has_key


def test_a_search_end_to_end(connected, serve, admin, owner, north, commands):
    make_notes(owner, ["aaaa", "bbbb"])
    commands.init("notes", "--text", "body", "--dimensions", 4)
    with provider_server("openai") as server:
        served = serve(connected("openai", server.url))
        call(admin, "register_embedder", embedder="e", address=served.address)
        create(owner, embedder="e")
        commands.run("embed", "notes")
        assert found(north, "b") == [2, 1]
