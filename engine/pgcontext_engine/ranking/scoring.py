"""Having a reranker's workers score released text."""

from collections.abc import Callable
from typing import NamedTuple

from ..definitions import Model
from ..host import Host
from ..workers import admission, dispatch, frames
from ..workers.connection import NonBlocking
from ..workers.dispatch import ReadyWorker
from ..workers.frames import ServedModel, WorkerAnswer, WorkerFailure
from .envelope import Envelope
from .release import Released


class Scored(NamedTuple):
    #: The rows that the answer is for, with each text as it was sent.
    sent: list[Released]
    answer: WorkerAnswer
    #: None if no worker answered.
    served: ServedModel | None = None


def score(
    host: Host,
    reranker: Model,
    query: str,
    released: list[Released],
    *,
    recheck: Callable[[list[Released]], list[Released]],
    allow_external: bool,
    deadline: float,
    n_optional: int,
) -> Scored:
    """Score the rows. If time has passed since they were read, `recheck` picks those to send."""
    if not released:
        return Scored([], {})

    def exchange(worker: ReadyWorker) -> NonBlocking[Scored | WorkerFailure]:
        fitting = released[: max(worker.served.max_candidates, len(released) - n_optional)]
        allowed = recheck(fitting) if worker.needs_recheck else fitting
        if not allowed:
            return Scored([], {})
        admission.check_candidate_limit(
            len(allowed), worker.served.max_candidates, "the model's manifest"
        )
        identity = host.request_id, worker.served.model, worker.served.model_revision
        envelope, line = Envelope(*identity, query, allowed).truncate_to_fit(
            host.session, worker.expires_at_micros, worker.served.max_request_bytes
        )
        answer = frames.read_answer(
            (yield from worker.connection.round_trip(line)), envelope.expected
        )
        if isinstance(answer, WorkerFailure):
            return answer
        return Scored(envelope.released, answer, worker.served)

    result = dispatch.send(
        host, reranker, exchange, allow_external=allow_external, deadline=deadline
    )
    return Scored(released, result) if isinstance(result, WorkerFailure) else result
