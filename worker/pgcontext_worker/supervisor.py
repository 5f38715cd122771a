"""Limits, the deadline, retries and the breaker: everything around one adapter."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Mapping
from typing import Any

from . import adapters, frames, letters
from .breaker import Breaker
from .errors import InvalidRequest, ScoringFailure
from .frames import Request
from .logs import log
from .manifest import Manifest

FIRST_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 5.0
# A little less than callers wait by default.
STALL_SECONDS = 4.0

# A score or a vector for each text, in order, or the wire's word for the failure.
Outcome = list[Any] | str


class Supervisor:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.identity: tuple[str, int] = manifest["model"], manifest["model_revision"]
        self.adapter = adapters.load(manifest)
        self.breaker = Breaker(
            manifest["breaker_failure_threshold"], manifest["breaker_cooldown_micros"] / 1e6
        )
        self.max_seconds: float = manifest["max_elapsed_micros"] / 1e6
        self._silent_since = 0.0

    def check(self, request: Request, content_bytes: int) -> None:
        if isinstance(request, frames.EmbedRequest) != self.manifest.embeds:
            raise InvalidRequest("this kind of request is not for this kind of model")
        if len(request.texts) > self.manifest["max_candidates"]:
            raise InvalidRequest("there are more candidates than the manifest's max_candidates")
        if content_bytes > self.manifest["max_request_bytes"]:
            raise InvalidRequest("the content passes the manifest's max_request_bytes")
        self.adapter.check(request.query, request.texts)

    def refusal(self, request: Request) -> str | None:
        """Why scoring would not even start."""
        if seconds_left(request) <= 0:
            return "expired"
        return "circuit_open" if self.breaker.refuses else None

    async def score(self, request: Request) -> Outcome:
        if refusal := self.refusal(request):
            return refusal
        allowed = min(seconds_left(request), self.max_seconds)
        is_probe = self.breaker.begin()
        healthy, started = None, time.monotonic()
        try:
            scores = await self._score_within(request, allowed)
            healthy = True if request.texts_to_score else None
            return scores
        except asyncio.CancelledError:
            healthy = False if self._has_stalled(started) else None
            raise
        except TimeoutError:
            if allowed < self.max_seconds:  # The caller's own deadline is not the model's fault.
                self._log_failure(
                    "the request expired while it was scored: the model is slow or stalled"
                )
                healthy = False if self._has_stalled(started) else None
                return "expired"
            healthy = False
            self._log_failure("scoring took longer than max_elapsed_micros")
            return "timeout"
        except ScoringFailure as failure:
            healthy = None if failure.input_at_fault else False
            return failure.reason
        finally:
            was_open = self.breaker.is_open
            self.breaker.end(is_probe, healthy)
            if self.breaker.is_open != was_open:
                log("breaker_closed" if was_open else "breaker_opened", model=self.identity[0])

    def _has_stalled(self, started: float) -> bool:
        """Whether a provider has scored nothing for a while. Callers leave before our own limit."""
        now = time.monotonic()
        if self.adapter.is_local or now - max(started, self._silent_since) < STALL_SECONDS:
            return False
        self._silent_since = now  # One silence counts once, however many wait through it.
        return True

    async def _score_within(self, request: Request, seconds: float) -> list[Any]:
        deadline = time.monotonic() + seconds
        texts = request.texts_to_score
        spell = letters.plain if self.adapter.wants_plain_letters else str
        query = spell(request.query)
        batches = self.adapter.batches(query, list(map(spell, texts))) if texts else []
        async with asyncio.timeout(seconds):
            # In turn, so that a request holds one of the model's slots and never waits for more.
            found = [await self._retry(query, batch, deadline) for batch in batches]
        if time.monotonic() > deadline:  # An adapter that never yields cannot be interrupted.
            raise TimeoutError
        scores = dict(zip(texts, itertools.chain(*found), strict=True))
        blank = None if self.manifest.embeds else 0.0
        return [scores.get(text, blank) for text in request.texts]

    async def _retry(self, query: str, texts: list[str], deadline: float) -> list[Any]:
        for retries in itertools.count():
            try:
                return await self._attempt(query, texts, deadline)
            except ScoringFailure as failure:
                self._log_failure(failure.cause)
                backoff = min(FIRST_BACKOFF_SECONDS * 2**retries, MAX_BACKOFF_SECONDS)
                pause = failure.retry_after + backoff * random.uniform(0.5, 1)
                may_retry = failure.retryable and retries < self.manifest["max_retries"]
                if not may_retry or time.monotonic() + pause >= deadline:
                    raise
            await asyncio.sleep(pause)
        raise AssertionError("unreachable")

    async def _attempt(self, query: str, texts: list[str], deadline: float) -> list[Any]:
        try:
            scores = await self.adapter.score(query, texts, deadline)
        except ScoringFailure:
            raise
        except Exception as error:  # Its message could quote the input.
            cause = f"the adapter raised {type(error).__name__}"
            raise ScoringFailure("crash", cause, retryable=True) from None
        self._silent_since = time.monotonic()
        if len(scores) != len(texts):
            raise ScoringFailure("partial_output", "the model did not score every text")
        if self.manifest.embeds:
            self._check_vectors(scores)
        elif not all(0 <= score <= 1 for score in scores):
            raise ScoringFailure("crash", "a score is not a number from 0 to 1")
        return scores

    def _check_vectors(self, vectors: list[frames.Vector]) -> None:
        dimensions = self.manifest.get("dimensions", len(vectors[0]))
        if not all(len(each) == dimensions and math.isfinite(sum(each)) for each in vectors):
            raise ScoringFailure("crash", "a vector has other dimensions, or is not all numbers")

    def _log_failure(self, cause: str) -> None:
        log("scoring_failed", model=self.identity[0], cause=cause)


def seconds_left(request: Request) -> float:
    return request.expires_at_micros / 1e6 - time.time()


def admit(line: bytes, models: Mapping[tuple[str, int], Supervisor]) -> Request:
    """The request on a line, if it is valid and within the limits of a model here."""
    request, content_bytes = frames.parse_request(line)
    supervisor = models.get((request.model, request.model_revision))
    if supervisor is None:
        raise InvalidRequest("model and model_revision are not those of a manifest")
    supervisor.check(request, content_bytes)
    return request


def answer_line(request: Request, outcome: Outcome) -> bytes:
    if isinstance(outcome, str):
        return frames.failure(request, outcome)
    if isinstance(request, frames.EmbedRequest):
        return frames.vectors(request, outcome)
    return frames.response(request, dict(zip(request.occurrence_ids, outcome, strict=True)))
