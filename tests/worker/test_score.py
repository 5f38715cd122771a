import codecs
import json
import math
import os
import subprocess
import sys

import jsonschema
import pytest

from pgcontext_worker.manifest import schema
from support.sql import SENTINEL
from support.worker import answers, envelope, line, run_worker, scores, scoring
from tools import models

LINE_LIMIT = 6 * 1024 * 1024


def score(manifest, stdin):
    return run_worker("score", "--manifest", manifest, stdin=stdin)


def test_fixture_scores_follow_the_formula(manifest):
    texts = ["refunds take time", "REFUNDS, é 5", "take", "", " \n", "\u212a"]
    (answer,) = answers(score(manifest, line(envelope(texts))))
    jsonschema.validate(answer, schema("rerank_response_v3"))
    logits = [-1 + 3 + 1 + 0.5 / 4, -1 + 1.5 + 0.5 / 3, -1 + 1.5 + 0.5 / 2, None, None, -1 + 0.5]
    assert scores(answer) == pytest.approx(
        [0 if x is None else 1 / (1 + math.exp(-x)) for x in logits]
    )


def test_lines_as_editors_save_them(manifest):
    first, second = (line(envelope(request_id=n)).strip() for n in (1, 2))
    done = score(manifest, codecs.BOM_UTF8 + first + b"\r\n\r\n  \n" + second)
    assert (done.returncode, [each["request_id"] for each in answers(done)]) == (0, [1, 2])


def test_many_lines_are_answered_in_order(manifest):
    done = score(manifest, b"".join(line(envelope(request_id=n)) for n in range(1, 5001)))
    assert [each["request_id"] for each in answers(done)] == list(range(1, 5001))


def test_expired_request_fails_and_the_next_is_scored(manifest):
    failure, response = answers(score(manifest, line(envelope(ttl=-1)) + line(envelope())))
    assert failure == {
        "version": 1,
        "request_id": 1,
        "error": "expired",
        "failure_reason": "expired",
    }
    jsonschema.validate(failure, schema("rerank_failure_v1"))
    assert scores(response)


def with_candidate(**changes):
    frame = envelope([SENTINEL])
    frame["candidates"][0] |= changes
    return frame


INVALID = {
    "not_json": (SENTINEL.encode() + b"\n", "JSON"),
    "utf16": (json.dumps(envelope()).encode("utf-16") + b"\n", "UTF-8"),
    "surrogate": (json.dumps(envelope(query="\ud800")).encode() + b"\n", "JSON"),
    "unknown_field": (line(envelope(**{SENTINEL: 1})), "unknown field"),
    "version": (line(envelope(version=2)), "version"),
    "model": (line(envelope(model=SENTINEL)), "model"),
    "revision": (line(envelope(model_revision=8)), "model_revision"),
    "digest": (line(with_candidate(text=SENTINEL + "!")), "content_digest"),
    "wrong_type": (line(with_candidate(fused_score=SENTINEL)), "fused_score"),
    "nan": (line(with_candidate(fused_score=math.nan)), "JSON"),
    "repeated": (line(envelope(candidates=envelope()["candidates"] * 2)), "repeated"),
    "candidates": (line(envelope(["a"] * 3)), "max_candidates"),
    "bytes": (line(envelope(["é" * 300])), "max_request_bytes"),
    "query_tokens": (line(envelope(query="a b c")), "max_query_tokens"),
    "no_token": (line(envelope(query="¿?")), "no token"),
    "text_tokens": (line(envelope(["a b c d e"])), "max_document_tokens"),
}


@pytest.mark.parametrize("kind", INVALID)
def test_invalid_line_ends_it_after_the_earlier_answers(tmp_path, kind):
    limits = {
        "max_candidates": 2,
        "max_request_bytes": 500,
        "max_query_tokens": 2,
        "max_document_tokens": 4,
    }
    bad, rule = INVALID[kind]
    done = score(models.fixture(tmp_path, **limits), line(envelope()) + bad + line(envelope()))
    assert (done.returncode, len(answers(done))) == (65, 1)
    message = done.stderr.decode()
    assert "invalid_request: line 2" in message and rule in message
    assert SENTINEL not in message


def test_line_ceiling(manifest):
    padded = line(envelope()).strip().ljust(LINE_LIMIT)
    assert len(answers(score(manifest, padded + b"\r\n"))) == 1
    assert score(manifest, padded + b" \n").returncode == 65
    with scoring(manifest) as scorer:
        scorer.send(b"x" * (LINE_LIMIT + 10))  # No newline, and the input stays open.
        assert scorer.process.wait(30) == 65


def test_shutdown_exits_with_the_input_still_open(manifest):
    with scoring(manifest) as scorer:
        assert scores(scorer.ask())
        scorer.send(b"shutdown\r\n" + line(envelope()))
        assert scorer.process.wait(30) == 0
        assert scorer.process.stdout.read() + scorer.process.stderr.read() == b""


def test_slow_scoring_opens_the_breaker(tmp_path):
    manifest = models.fixture(tmp_path, max_elapsed_micros=1, breaker_cooldown_micros=600_000_000)
    lines = line(envelope(ttl=-1)) * 5 + line(envelope()) * 4
    found = answers(score(manifest, lines))
    assert [each["error"] for each in found] == ["expired"] * 5 + ["timeout"] * 3 + ["circuit_open"]
    assert found[-1]["failure_reason"] == "unavailable"


@pytest.mark.parametrize("arguments", [[], ["score"], ["score", "--nope"], ["nope"]])
def test_bad_usage(arguments):
    assert run_worker(*arguments).returncode == 64


def test_the_worker_imports_no_database_driver():
    script = """
import importlib, pkgutil, sys, pgcontext_worker
for module in pkgutil.walk_packages(pgcontext_worker.__path__, "pgcontext_worker."):
    if not module.name.endswith(("__main__", "torch")):
        importlib.import_module(module.name)
print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pgcontext_worker.adapters.onnx" in loaded
    assert not [name for name in loaded if name.startswith(("psycopg", "pgcontext_rerank"))]


@pytest.mark.parametrize("redirection", ["<&-", ">&-", "0>/dev/null"])
def test_unusable_standard_streams_are_exit_74(manifest, redirection):
    command = [
        "sh",
        "-c",
        f'exec "$@" {redirection}',
        "-",
        *models.WORKER,
        "score",
        "--manifest",
        manifest,
    ]
    done = subprocess.run(command, input=b"", capture_output=True, timeout=60)
    assert done.returncode == 74 and b"Traceback" not in done.stderr


def test_a_pause_on_a_non_blocking_pipe_is_not_the_end(manifest):
    with scoring(manifest, preexec_fn=lambda: os.set_blocking(0, False)) as scorer:
        assert scores(scorer.ask()) == scores(scorer.ask())
