"""A retriever's answer."""

from typing import NamedTuple

from .. import values
from ..host import trace_id
from ..ranking.candidates import Candidate
from ..ranking.release import Released
from ..sources import keys
from ..sources.rows import Row
from .branches import Outcome
from .passages import Passage


class Choice(NamedTuple):
    """A row that may be returned."""

    candidate: Candidate
    score: float
    score_kind: str = "fused"
    #: The row as the reranker was offered it, if it was, and the reranker's own score.
    released: Released | None = None
    reranker_score: float | None = None


class Found(NamedTuple):
    rank: int
    choice: Choice
    #: From the last read.
    row: Row
    truncated: bool
    passage: Passage | None

    def as_json(self) -> str:
        fields: dict[str, object] = {
            "key": keys.as_string(self.row.key),
            "rank": self.rank,
            "score": self.choice.score,
            "score_kind": self.choice.score_kind,
            "truncated": self.truncated,
            "source_version": self.row.version,
            "contributions": [each._asdict() for each in self.choice.candidate.contributions],
        }
        if self.passage:
            fields |= {"passage": self.passage.text, "passage_start": self.passage.start}
            fields["reranker_score"] = self.choice.reranker_score
        return values.dumps_with(fields, "columns", self.row.columns)


class RerankReport(NamedTuple):
    """What the second stage did, or why it did nothing."""

    applied: bool = False
    reason: str | None = None
    reranker: str | None = None
    model: str | None = None
    model_revision: int | None = None
    candidates: int = 0
    millis: float = 0


class Retrieved(NamedTuple):
    retriever: str
    revision: int
    rows: list[Found]
    branches: list[Outcome]
    rerank: RerankReport
    #: Why rows that match may be missing.
    incomplete_reason: str | None
    next_skip: int | None
    request_id: int

    @property
    def summary(self) -> tuple[str, str | None]:
        """A status, and the reason why the answer is less than it could be."""
        if self.rerank.candidates and not self.rerank.applied:
            return "degraded_reranker", self.rerank.reason
        for each in self.branches:
            if each.embedder_failure:
                return "degraded_embedder", each.embedder_failure
        if not self.rerank.applied:
            return "fused", self.incomplete_reason
        is_partial = self.incomplete_reason == "rows_changed"
        return "partial_reranked" if is_partial else "reranked", self.incomplete_reason

    @property
    def degradation(self) -> str | None:
        """What it had to go without, if anything."""
        status, reason = self.summary
        if status.startswith("degraded"):
            return f"{status.removeprefix('degraded_')} {reason}"
        return "branch_failed" if any(each.status == "failed" for each in self.branches) else None

    def as_json(self) -> str:
        status, degraded_reason = self.summary
        answer = {
            "retriever": self.retriever,
            "revision": self.revision,
            "trace_id": trace_id(self.request_id),
            "status": status,
            "degraded_reason": degraded_reason,
            "complete": self.incomplete_reason is None,
            "incomplete_reason": self.incomplete_reason,
            "next_skip": self.next_skip,
            "branches": [each.report() for each in self.branches],
            "rerank": self.rerank._asdict(),
        }
        rows = ", ".join(each.as_json() for each in self.rows)
        return values.dumps_with(answer, "rows", f"[{rows}]")
