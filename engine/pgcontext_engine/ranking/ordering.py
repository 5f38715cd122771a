"""Ordering rows by a worker's answer, under a failure policy."""

from typing import NamedTuple

from .. import values
from ..errors import bad_state, invalid
from ..workers.frames import WorkerAnswer, WorkerFailure
from .release import Released

POLICIES = ("require_reranker", "allow_fused_fallback")
FALLBACK_HINT = "With failure_policy => 'allow_fused_fallback', the first-stage order is returned."


class RerankOrder(NamedTuple):
    """The rows, best first, before the recheck. After a fallback they have no scores."""

    rows: list[Released]
    degraded_reason: str | None

    def status(self, rows_left_out: bool) -> str:
        if self.degraded_reason:
            return "degraded_reranker"
        return "partial_reranked" if rows_left_out else "reranked"


def allows_fallback(policy: object) -> bool:
    return values.choice(policy, "failure_policy", POLICIES) == "allow_fused_fallback"


def order(
    sent: list[Released],
    answer: WorkerAnswer,
    *,
    fallback: bool,
    allow_partial: bool = False,
    late: bool = False,
) -> RerankOrder:
    if isinstance(answer, WorkerFailure):
        reason, cause = answer.reason, f" ({answer.cause})" if answer.cause else ""
        error = bad_state(f"the reranker failed: {reason}{cause}", FALLBACK_HINT)
    elif late:
        reason = "expired"
        error = invalid("the response came after the request expired", "Raise ttl_millis.")
    elif len(answer) < len(sent) and not allow_partial:
        reason = "partial_output"
        error = invalid("response.scores omits a candidate", FALLBACK_HINT)
    else:
        by_id = {each.candidate.occurrence_id: each for each in sent}
        best_first = sorted(answer, key=lambda occurrence: (-answer[occurrence], occurrence))
        return RerankOrder([by_id[each]._replace(score=answer[each]) for each in best_first], None)
    if not fallback:
        raise error.as_worker_error()
    rows = sorted(sent, key=lambda each: (each.candidate.fused_rank, each.candidate.occurrence_id))
    return RerankOrder(rows, reason)
