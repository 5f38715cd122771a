"""The order that a worker's answer gives, under a failure policy."""

from typing import NamedTuple

from .. import values
from ..errors import bad_state, invalid
from ..workers.frames import Answer, WorkerFailure
from .release import Released

POLICIES = ("require_reranker", "allow_fused_fallback")
FALLBACK_HINT = "With failure_policy => 'allow_fused_fallback', the first-stage order is returned."


class Order(NamedTuple):
    """Rows, best first, before the recheck. A fallback has no scores."""

    rows: list[Released]
    scores: dict[int, float]
    degraded_reason: str | None

    def score(self, row: Released) -> float | None:
        return self.scores.get(row.candidate.occurrence_id)

    def status(self, rows_left_out: bool) -> str:
        if self.degraded_reason:
            return "degraded_reranker"
        return "partial_reranked" if rows_left_out else "reranked"


def allows_fallback(policy: object) -> bool:
    return values.choice(policy, "failure_policy", POLICIES) == "allow_fused_fallback"


def order(
    asked: list[Released],
    answer: Answer,
    *,
    fallback: bool,
    allow_partial: bool = False,
    late: bool = False,
) -> Order:
    if isinstance(answer, WorkerFailure):
        reason, cause = answer.reason, f" ({answer.cause})" if answer.cause else ""
        refusal = bad_state(f"the reranker failed: {reason}{cause}", FALLBACK_HINT)
    elif late:
        reason = "expired"
        refusal = invalid("the response came after the request expired", "Raise ttl_millis.")
    elif len(answer) < len(asked) and not allow_partial:
        reason = "partial_output"
        refusal = invalid("response.scores leaves out a candidate", FALLBACK_HINT)
    else:
        by_occurrence = {each.candidate.occurrence_id: each for each in asked}
        best_first = sorted(answer, key=lambda occurrence: (-answer[occurrence], occurrence))
        return Order([by_occurrence[each] for each in best_first], answer, None)
    if not fallback:
        raise refusal.as_worker_error()
    rows = sorted(asked, key=lambda each: (each.candidate.fused_rank, each.candidate.occurrence_id))
    return Order(rows, {}, reason)
