"""Having a reranker's workers score released text."""

from collections.abc import Callable
from typing import NamedTuple

from ..definitions import Model
from ..host import Host
from ..workers import admission, dispatch, frames
from ..workers.connection import NonBlocking
from ..workers.dispatch import Turn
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

    def exchange(turn: Turn) -> NonBlocking[Scored | WorkerFailure]:
        fitting = released[: max(turn.served.max_candidates, len(released) - n_optional)]
        allowed = recheck(fitting) if turn.is_late else fitting
        if not allowed:
            return Scored([], {})
        admission.check_candidate_limit(
            len(allowed), turn.served.max_candidates, "the model's manifest"
        )
        identity = host.request_id, turn.served.model, turn.served.model_revision
        envelope, line = Envelope(*identity, query, allowed).fitted(
            host.session, turn.expires_at_micros, turn.served.max_request_bytes
        )
        answer = frames.read_answer((yield from turn.connection.round_trip(line)), envelope.asked)
        if isinstance(answer, WorkerFailure):
            return answer
        return Scored(envelope.released, answer, turn.served)

    result = dispatch.send(
        host, reranker, exchange, allow_external=allow_external, deadline=deadline
    )
    return Scored(released, result) if isinstance(result, WorkerFailure) else result
