"""One model's queues. A request waits only behind others of a similar size."""

import bisect

from . import adapters
from .frames import EmbedRequest, Request
from .scheduler import Scheduler
from .supervisor import ScoreOutcome, Supervisor

#: These are the size limits of the first two queues, in characters that the model reads.
SIZE_LIMITS = (48_000, 256_000)


class Queues:
    def __init__(self, supervisor: Supervisor, capacity: int) -> None:
        self.supervisor = supervisor
        # A request takes one of a provider's slots whatever its size, so one queue is enough.
        self._size_limits = SIZE_LIMITS if supervisor.adapter.is_local else ()
        self._by_size = [Scheduler(supervisor, capacity) for _ in range(len(self._size_limits) + 1)]
        self._documents = Scheduler(supervisor, capacity)

    @property
    def waiting(self) -> int:
        return sum(len(each.waiting) for each in (*self._by_size, self._documents))

    async def score(self, request: Request, line_bytes: int) -> ScoreOutcome:
        if isinstance(request, EmbedRequest) and request.purpose == "document":
            return await self._documents.score(request, line_bytes)
        size = adapters.size(
            request.query, request.texts_to_score, self.supervisor.manifest.max_tokens
        )
        scheduler = self._by_size[bisect.bisect_left(self._size_limits, size)]
        scheduler.seed_estimate_from(self._by_size[0])
        return await scheduler.score(request, line_bytes)
