"""One queue: bounded, earliest deadline first, refusing early what would be late.

Under overload, work that is admitted and then misses its deadline wastes the model's
time twice. So a request is admitted only if it, and all admitted before it, can finish.
"""

import asyncio
import bisect
import heapq
import time
from contextlib import suppress
from dataclasses import dataclass, field

from .frames import Request
from .supervisor import Outcome, Supervisor, seconds_left

# How much one measurement moves the estimate of the model's speed.
SMOOTHING = 0.25
# Estimates err, so admission leaves this much room.
MARGIN = 1.2
MOST_BYTES = 32 * 1024 * 1024


@dataclass(eq=False)
class Job:
    deadline: float
    cost: float
    line_bytes: int
    started: float = 0.0
    turn: asyncio.Event = field(default_factory=asyncio.Event)


class Scheduler:
    def __init__(self, supervisor: Supervisor, capacity: int) -> None:
        self.supervisor = supervisor
        self.waiting: list[Job] = []
        self._running: set[Job] = set()
        self._capacity = capacity
        self._slots = supervisor.adapter.concurrency
        # Averaged apart, so that a tiny request's overhead does not pass for slowness.
        self._recent_seconds = 0.0
        self._recent_cost = 0.0

    def begin_at_speed_of(self, other: "Scheduler") -> None:
        """It counts only until this one has measured its own."""
        if not self._recent_cost:
            self._recent_seconds, self._recent_cost = other._recent_seconds, other._recent_cost

    async def score(self, request: Request, line_bytes: int) -> Outcome:
        if refusal := self.supervisor.refusal(request):
            return refusal
        texts = request.texts_to_score
        if not texts:
            return await self.supervisor.score(request)
        cost = self.supervisor.adapter.cost(request.query, texts)
        job = Job(time.monotonic() + seconds_left(request), cost, line_bytes)
        bisect.insort(self.waiting, job, key=lambda each: each.deadline)
        try:
            if not self._admits(job):
                if not self._running:  # Nothing else would ever correct a stale estimate.
                    self._recent_seconds *= 1 - SMOOTHING / 2
                return "unavailable"
            self._start_next()
            if not job.started:
                with suppress(TimeoutError):
                    await asyncio.wait_for(job.turn.wait(), job.deadline - time.monotonic())
                if not job.started:
                    return "expired"
                if job.started + self._estimate(job) / MARGIN > job.deadline:
                    return "unavailable"
            outcome = await self.supervisor.score(request)
            self._learn(job, outcome)
            return outcome
        finally:
            (self._running.remove if job.started else self.waiting.remove)(job)
            self._start_next()

    def _estimate(self, job: Job) -> float:
        return job.cost * self._recent_seconds / self._recent_cost if self._recent_cost else 0.0

    def _admits(self, job: Job) -> bool:
        if len(self.waiting) + len(self._running) > self._capacity + self._slots:
            return False
        if sum(each.line_bytes for each in (*self.waiting, *self._running)) > MOST_BYTES:
            return False
        if not self.supervisor.adapter.is_local and len(self._running) < self._slots:
            return True
        already_late = self._late([each for each in self.waiting if each is not job])
        return self._late(self.waiting) <= already_late

    def _late(self, queue: list[Job]) -> set[Job]:
        now = time.monotonic()
        free_at = [max(now, each.started + self._estimate(each)) for each in self._running]
        free_at = sorted(free_at + [now] * (self._slots - len(free_at)))
        late = set()
        for job in queue:
            finish = free_at[0] + self._estimate(job) * MARGIN
            if finish > job.deadline:
                late.add(job)
            else:
                heapq.heapreplace(free_at, finish)
        return late

    def _start_next(self) -> None:
        while self.waiting and len(self._running) < self._slots:
            job = self.waiting.pop(0)
            job.started = time.monotonic()
            self._running.add(job)
            job.turn.set()

    def _learn(self, job: Job, outcome: Outcome) -> None:
        seconds = time.monotonic() - job.started
        # Work that was cut short tells only that it takes at least this long.
        if isinstance(outcome, list) or (outcome == "expired" and seconds > self._estimate(job)):
            self._recent_seconds += SMOOTHING * (seconds - self._recent_seconds)
            self._recent_cost += SMOOTHING * (job.cost - self._recent_cost)
