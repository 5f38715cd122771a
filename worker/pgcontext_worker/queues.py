"""One model's queues. Requests wait only behind others of about their own size."""

import bisect

from . import adapters
from .frames import EmbedRequest, Request
from .scheduler import Scheduler
from .supervisor import Outcome, Supervisor

#: The largest request of the first queue and of the second, in characters that the model reads.
SIZES = (48_000, 256_000)


class Queues:
    def __init__(self, supervisor: Supervisor, capacity: int) -> None:
        self.supervisor = supervisor
        # A provider has several slots, and a request takes one of them however large it is.
        self._sizes = SIZES if supervisor.adapter.is_local else ()
        self._by_size = [Scheduler(supervisor, capacity) for _ in range(len(self._sizes) + 1)]
        self._documents = Scheduler(supervisor, capacity)

    @property
    def waiting(self) -> int:
        return sum(len(each.waiting) for each in (*self._by_size, self._documents))

    async def score(self, request: Request, line_bytes: int) -> Outcome:
        if isinstance(request, EmbedRequest) and request.purpose == "document":
            return await self._documents.score(request, line_bytes)
        size = adapters.size(
            request.query, request.texts_to_score, self.supervisor.manifest.max_tokens
        )
        scheduler = self._by_size[bisect.bisect_left(self._sizes, size)]
        scheduler.begin_at_speed_of(self._by_size[0])
        return await scheduler.score(request, line_bytes)
