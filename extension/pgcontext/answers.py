"""Validating a worker's answer, which is untrusted, and applying the failure policy."""

from __future__ import annotations

from . import limits, values
from .candidates import Candidate
from .errors import CANCELLED, Refusal, bad_state, invalid
from .hints import Sequence
from .wire import Envelope

POLICIES = ("require_reranker", "allow_fused_fallback")
FAILURE_REASONS = ("unavailable", "timeout", "crash", "partial_output", "expired")
CALLERS_REASONS = (*FAILURE_REASONS, "cancelled")
RESPONSE_FIELDS = ("version", "request_id", "model", "model_revision", "scores")
FAILURE_FIELDS = ("version", "request_id", "error", "failure_reason")
SCORE_FIELDS = ("occurrence_id", "score")

FALLBACK_HINT = "With failure_policy => 'allow_fused_fallback', the first-stage order is returned."


class Answer:
    """Scores by occurrence, or the reason why there are none."""

    def __init__(
        self, scores: dict[int, float], failure: str | None = None, cause: str = ""
    ) -> None:
        self.scores = scores
        self.failure = failure
        self.cause = cause


def allows_fallback(policy: object) -> bool:
    return values.choice(policy, "failure_policy", POLICIES) == "allow_fused_fallback"


def from_reason(reason: object, known: Sequence[str] = CALLERS_REASONS) -> Answer:
    if values.choice(reason, "failure_reason", known) == "cancelled":
        raise Refusal(CANCELLED, "reranking was cancelled", "The request stays open.")
    return Answer({}, str(reason))


def from_response(document: object, asked: Envelope) -> Answer:
    response = values.record(document, "response", RESPONSE_FIELDS)
    values.integer(response["version"], "response.version", 3, 3)
    for field in ("request_id", "model_revision"):
        response[field] = values.integer(response[field], f"response.{field}")
    for field in ("request_id", "model", "model_revision"):
        if response[field] != getattr(asked, field):
            raise invalid(
                f"response.{field} is not the request's", "Pass the answer to this very envelope."
            )
    unanswered = {candidate.occurrence_id for candidate in asked.candidates}
    scores, score_keys = {}, set(SCORE_FIELDS)
    for index, entry in enumerate(values.array(response["scores"], "response.scores")):
        field = f"response.scores[{index}]"
        if type(entry) is not dict or entry.keys() != score_keys:
            values.record(entry, field, SCORE_FIELDS)
        occurrence = values.integer(entry["occurrence_id"], f"{field}.occurrence_id")
        if occurrence not in unanswered:
            raise invalid(
                f"{field}.occurrence_id is unknown or repeated", "Score each candidate once."
            )
        unanswered.remove(occurrence)
        scores[occurrence] = values.number(entry["score"], f"{field}.score")
    return Answer(scores)


def from_line(document: object, asked: Envelope, known: Sequence[str] = CALLERS_REASONS) -> Answer:
    """A worker's line: a response or a failure."""
    if not (isinstance(document, dict) and ("failure_reason" in document or "error" in document)):
        return from_response(document, asked)
    line = values.record(document, "line", FAILURE_FIELDS)
    values.integer(line["version"], "line.version", 1, 1)
    if values.integer(line["request_id"], "line.request_id") != asked.request_id:
        raise invalid("line.request_id is not the request's", "Pass the worker's line unchanged.")
    reason = line["failure_reason"]
    if line["error"] != reason and (line["error"], reason) != ("circuit_open", "unavailable"):
        raise invalid("line.error does not go with its reason", "Pass the worker's line unchanged.")
    return from_reason(reason, known)


def parse_line(text: str | None, field: str) -> object:
    return values.parse(text, field, limits.RESPONSE_JSON)


class Ranking:
    """The order that an answer gives under a failure policy, before the recheck."""

    def __init__(
        self,
        candidates: list[Candidate],
        answer: Answer,
        *,
        fallback: bool,
        allow_partial: bool = False,
        late: bool = False,
    ) -> None:
        self.is_partial = len(answer.scores) < len(candidates)
        self.degraded_reason = answer.failure
        if answer.failure:
            cause = f" ({answer.cause})" if answer.cause else ""
            refusal = bad_state(f"the reranker failed: {answer.failure}{cause}", FALLBACK_HINT)
        elif late:
            self.degraded_reason = "expired"
            refusal = invalid("the response came after the request expired", "Raise ttl_millis.")
        elif self.is_partial and not allow_partial:
            self.degraded_reason = "partial_output"
            refusal = invalid("response.scores leaves out a candidate", FALLBACK_HINT)
        else:
            scores = self.scores = answer.scores
            self.order = [each for each in candidates if each.occurrence_id in scores]
            self.order.sort(key=lambda each: (-scores[each.occurrence_id], each.occurrence_id))
            return
        if not fallback:
            raise refusal.by_reranker()
        self.is_partial = False
        self.scores = {}
        self.order = sorted(candidates, key=lambda each: (each.fused_rank, each.occurrence_id))

    def status(self, rows_left_out: bool) -> str:
        if self.degraded_reason:
            return "degraded_reranker"
        return "partial_reranked" if self.is_partial or rows_left_out else "reranked"
