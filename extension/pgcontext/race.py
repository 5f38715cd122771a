"""Trying a reranker's addresses in order, within one deadline, staying cancellable."""

from __future__ import annotations

import select
import time

from . import db, values
from .errors import Refusal
from .hints import Any, Callable, Record, Waiting
from .link import Link, LinkFailure

SLICE_SECONDS = 0.02
GREETING_PATIENCE_SECONDS = 1.0


class Attempt:
    """A conversation with one address. `talk` leads it, once the connection is open."""

    def __init__(self, address: str, tls: Record, talk: Callable[[Attempt], Waiting[Any]]) -> None:
        self.link = Link(address, tls)
        self.started = time.monotonic()
        self.clock_micros = 0
        self.models: list[Record] | None = None
        self.event = 0
        self.finished = False
        self.result: Any = None
        # With no result: the wire's word for the failure, and its cause for people.
        self.failure, self.cause = "timeout", "no answer came in time"
        self._steps = self._converse(talk)

    def advance(self) -> None:
        try:
            self.event = next(self._steps)
        except StopIteration as end:
            self.finished, self.result = True, end.value
        except (OSError, LinkFailure) as error:
            self.finished = True
            self.failure = "unavailable" if self.models is None else "crash"
            self.cause = getattr(error, "strerror", None) or str(error)

    def read_greeting(self) -> Waiting[None]:
        line = yield from self.link.receive_line()
        try:
            self.clock_micros, self.models = _parse_greeting(values.loads(line))
        except (Refusal, ValueError, LookupError, TypeError, RecursionError):
            raise LinkFailure("what answered is not a worker of this version") from None

    def _converse(self, talk: Callable[[Attempt], Waiting[Any]]) -> Waiting[Any]:
        yield from self.link.open()
        return (yield from talk(self))


def race(
    addresses: list[str], tls: Record, deadline: float, talk: Callable[[Attempt], Waiting[Any]]
) -> list[Attempt]:
    """The attempts made, ending as soon as one has a result.

    The next address starts when the last has failed, or has used its share of the time.
    A slow attempt is not abandoned for that: it may still answer first.
    """
    attempts: list[Attempt] = []
    ready: list[Attempt] = []
    next_check = time.monotonic() + SLICE_SECONDS
    try:
        while (now := time.monotonic()) < deadline:
            untried = len(addresses) - len(attempts)
            if untried and (not attempts or now >= _patience_ends(attempts[-1], deadline, untried)):
                attempts.append(Attempt(addresses[len(attempts)], tls, talk))
                ready.append(attempts[-1])
            for attempt in ready:
                attempt.advance()
                if attempt.result is not None:
                    return attempts
            waiting = [attempt for attempt in attempts if not attempt.finished]
            if not waiting and len(attempts) == len(addresses):
                break
            ready = _wait(waiting, min(next_check, deadline) - time.monotonic()) if waiting else []
            if time.monotonic() >= next_check:
                db.check_for_interrupts()
                next_check = time.monotonic() + SLICE_SECONDS
        return attempts
    finally:
        for attempt in attempts:
            attempt.link.close()  # This is what cancels the worker's work.


def _patience_ends(attempt: Attempt, deadline: float, untried: int) -> float:
    if attempt.finished:
        return 0
    share = (deadline - attempt.started) / (untried + 1)
    return attempt.started + (share if attempt.models else min(share, GREETING_PATIENCE_SECONDS))


def _wait(attempts: list[Attempt], seconds: float) -> list[Attempt]:
    poll = select.poll()
    for attempt in attempts:
        if attempt.event:
            poll.register(attempt.link, attempt.event)
        else:
            seconds = min(seconds, 0.001)
    events = dict(poll.poll(max(seconds, 0) * 1000))
    return [each for each in attempts if not each.event or each.link.fileno() in events]


def _parse_greeting(greeting: Any) -> tuple[int, list[Record]]:
    """Fields that this version does not know are ignored, so workers can upgrade first."""
    values.integer(greeting["version"], "version", 1, 1)
    models = values.array(greeting["models"], "models")
    for model in models:
        values.name(model["model"], "model")
        values.boolean(model["external"], "external")
        for field in ("model_revision", "max_candidates", "max_request_bytes"):
            values.integer(model[field], field)
    return values.integer(greeting["now_micros"], "now_micros", 0, 2**62), models
