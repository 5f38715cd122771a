"""Retries and the breaker, around an adapter that does as each test scripts."""

import asyncio
import math

import pytest

from pgcontext_worker import frames, manifest
from pgcontext_worker.adapters import Adapter
from pgcontext_worker.errors import ScoringFailure
from pgcontext_worker.supervisor import Supervisor
from support.sql import SENTINEL
from support.worker import envelope, line
from tools import models

STALL = "stall"


class Scripted(Adapter):
    def __init__(self, *steps):
        self.steps = list(steps)

    async def score(self, query, texts, deadline):
        step = self.steps.pop(0)
        if step == STALL:
            await asyncio.sleep(60)
        if isinstance(step, Exception):
            raise step
        return step


@pytest.fixture
def supervise(tmp_path):
    def create(*steps, **settings):
        defaults = {"max_retries": 0, "breaker_failure_threshold": 2}
        supervisor = Supervisor(manifest.load(models.fixture(tmp_path, **defaults | settings)))
        supervisor.adapter = Scripted(*steps)
        return supervisor

    return create


def request(**options):
    return frames.parse(line(envelope(**options)))[0]


def outcomes(supervisor, count, **options):
    return [asyncio.run(supervisor.score(request(**options))) for _ in range(count)]


def test_a_crash_is_retried_and_never_quoted(supervise, capfd):
    supervisor = supervise(ValueError(SENTINEL), [0.5], ValueError(), ValueError(), max_retries=1)
    assert outcomes(supervisor, 2) == [[0.5], "crash"]
    logged = capfd.readouterr().err
    assert "ValueError" in logged and SENTINEL not in logged


def test_no_retry_starts_that_could_not_end_in_time(supervise):
    busy = ScoringFailure("unavailable", "busy", retryable=True, retry_after=120)
    assert outcomes(supervise(busy, [0.5], max_retries=3), 1) == ["unavailable"]


@pytest.mark.parametrize(
    ("given", "word"), [([math.nan], "crash"), ([1.5], "crash"), ([], "partial_output")]
)
def test_bad_scores_never_leave(supervise, given, word):
    assert outcomes(supervise(given), 1) == [word]


def test_only_a_run_of_the_models_own_faults_opens_the_breaker(supervise):
    crash, bad_input = ValueError(), ScoringFailure("unavailable", "400", input_at_fault=True)
    supervisor = supervise(crash, [0.5], crash, bad_input, bad_input, STALL, STALL, crash)
    assert outcomes(supervisor, 5) == ["crash", [0.5], "crash", "unavailable", "unavailable"]
    assert outcomes(supervisor, 2, ttl=0.2) == ["expired"] * 2
    assert outcomes(supervisor, 1, texts=[" "]) == [[0]]
    assert outcomes(supervisor, 2) == ["crash", "circuit_open"]


def test_one_probe_goes_through_after_the_cooldown(supervise):
    supervisor = supervise(ValueError(), ValueError(), STALL, [0.5], breaker_cooldown_micros=0)
    outcomes(supervisor, 2)

    async def beside_a_probe():
        probe = asyncio.create_task(supervisor.score(request()))
        while len(supervisor.adapter.steps) > 1:
            await asyncio.sleep(0)
        refusal = await supervisor.score(request())
        probe.cancel()
        return refusal

    assert asyncio.run(beside_a_probe()) == "circuit_open"
    assert outcomes(supervisor, 1) == [[0.5]]
    assert not supervisor.breaker.is_open
