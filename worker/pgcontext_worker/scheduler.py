"""A bounded, earliest-deadline-first queue with admission control.

Under overload, a request that misses its deadline wastes the model's time and delays others.
So a request is admitted only if it can finish without making an admitted one late.
"""

import asyncio
import bisect
import heapq
import time
from contextlib import suppress
from dataclasses import dataclass, field

from .frames import Request
from .supervisor import ScoreOutcome, Supervisor, seconds_left

# This is the weight of each measurement in the moving average of the model's speed.
SMOOTHING = 0.25
# Estimates are inexact, so admission multiplies them by this.
SAFETY_FACTOR = 1.2
MAX_QUEUE_BYTES = 32 * 1024 * 1024


@dataclass(eq=False)
class Job:
    deadline: float
    cost: float
    line_bytes: int
    started: float = 0.0
    ready: asyncio.Event = field(default_factory=asyncio.Event)


class Scheduler:
    def __init__(self, supervisor: Supervisor, capacity: int) -> None:
        self.supervisor = supervisor
        self.waiting: list[Job] = []
        self._running: set[Job] = set()
        self._capacity = capacity
        self._slots = supervisor.adapter.concurrency
        # They are averaged separately, so that a tiny request's overhead does not look like slowness.
        self._avg_seconds = 0.0
        self._avg_cost = 0.0

    def seed_estimate_from(self, other: "Scheduler") -> None:
        """Use the other scheduler's speed estimate until this one has a measurement."""
        if not self._avg_cost:
            self._avg_seconds, self._avg_cost = other._avg_seconds, other._avg_cost

    async def score(self, request: Request, line_bytes: int) -> ScoreOutcome:
        if rejection := self.supervisor.rejection(request):
            return rejection
        texts = request.texts_to_score
        if not texts:
            return await self.supervisor.score(request)
        cost = self.supervisor.adapter.cost(request.query, texts)
        job = Job(time.monotonic() + seconds_left(request), cost, line_bytes)
        bisect.insort(self.waiting, job, key=lambda each: each.deadline)
        try:
            if not self._admits(job):
                if not self._running:  # Nothing else would ever correct a stale estimate.
                    self._avg_seconds *= 1 - SMOOTHING / 2
                return "unavailable"
            self._start_next()
            if not job.started:
                with suppress(TimeoutError):
                    await asyncio.wait_for(job.ready.wait(), job.deadline - time.monotonic())
                if not job.started:
                    return "expired"
                if job.started + self._estimate(job) / SAFETY_FACTOR > job.deadline:
                    return "unavailable"
            outcome = await self.supervisor.score(request)
            self._update_estimate(job, outcome)
            return outcome
        finally:
            (self._running.remove if job.started else self.waiting.remove)(job)
            self._start_next()

    def _estimate(self, job: Job) -> float:
        return job.cost * self._avg_seconds / self._avg_cost if self._avg_cost else 0.0

    def _admits(self, job: Job) -> bool:
        if len(self.waiting) + len(self._running) > self._capacity + self._slots:
            return False
        if sum(each.line_bytes for each in (*self.waiting, *self._running)) > MAX_QUEUE_BYTES:
            return False
        if not self.supervisor.adapter.is_local and len(self._running) < self._slots:
            return True
        already_late = self._late_jobs([each for each in self.waiting if each is not job])
        return self._late_jobs(self.waiting) <= already_late

    def _late_jobs(self, queue: list[Job]) -> set[Job]:
        now = time.monotonic()
        free_at = [max(now, each.started + self._estimate(each)) for each in self._running]
        free_at = sorted(free_at + [now] * (self._slots - len(free_at)))
        late = set()
        for job in queue:
            finish = free_at[0] + self._estimate(job) * SAFETY_FACTOR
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
            job.ready.set()

    def _update_estimate(self, job: Job, outcome: ScoreOutcome) -> None:
        seconds = time.monotonic() - job.started
        # An expired request gives only a lower bound on its duration.
        if isinstance(outcome, list) or (outcome == "expired" and seconds > self._estimate(job)):
            self._avg_seconds += SMOOTHING * (seconds - self._avg_seconds)
            self._avg_cost += SMOOTHING * (job.cost - self._avg_cost)
