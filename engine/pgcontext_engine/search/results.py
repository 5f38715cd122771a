"""A retriever's answer."""

from collections.abc import Mapping
from typing import NamedTuple

from .. import values
from ..branches.base import BranchResult, Matching
from ..host import trace_id
from ..ranking.candidates import Candidate
from ..ranking.release import Released
from ..sources import keys
from ..sources.rows import SourceRow, Span


class Result(NamedTuple):
    """A candidate with its final score."""

    candidate: Candidate
    score: float
    score_kind: str
    #: The row as it was released to the reranker, if it was.
    released: Released | None = None


class RerankReport(NamedTuple):
    """What the reranker did, or why it did nothing."""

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
    #: Best first, each with its row from the last read.
    rows: list[tuple[Result, SourceRow]]
    first_rank: int
    branches: list[BranchResult]
    rerank: RerankReport
    #: Why rows that match may be missing.
    incomplete_reason: str | None
    next_skip: int | None
    request_id: int
    #: None if the rows have no passages.
    matching: Matching | None
    #: The matches in each passage, by its text.
    highlights: dict[str, list[Span]]

    @property
    def status_and_reason(self) -> tuple[str, str | None]:
        """Return the answer's `status` and `degraded_reason`."""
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
        """Return which model or branch failed, if any did."""
        status, reason = self.status_and_reason
        if status.startswith("degraded"):
            return f"{status.removeprefix('degraded_')} {reason}"
        return "branch_failed" if any(each.status == "failed" for each in self.branches) else None

    def as_json(self) -> str:
        status, degraded_reason = self.status_and_reason
        answer = {
            "retriever": self.retriever,
            "revision": self.revision,
            "trace_id": trace_id(self.request_id),
            "status": status,
            "degraded_reason": degraded_reason,
            "complete": self.incomplete_reason is None,
            "incomplete_reason": self.incomplete_reason,
            "next_skip": self.next_skip,
            "corrections": self.matching.corrections if self.matching else {},
            "branches": list(map(_branch_report, self.branches)),
            "rerank": self.rerank._asdict(),
        }
        rows = (
            _row_json(rank, *each, self.highlights)
            for rank, each in enumerate(self.rows, self.first_rank)
        )
        return values.dumps_with(answer, "rows", f"[{', '.join(rows)}]")


def _branch_report(result: BranchResult) -> dict[str, object]:
    fields = {"name": result.branch.name, "status": result.status, "reason": result.reason}
    return {**fields, "candidates": len(result.hits), "millis": result.millis}


def _row_json(
    rank: int, result: Result, row: SourceRow, highlights: Mapping[str, list[Span]]
) -> str:
    fields: dict[str, object] = {
        "key": keys.as_string(row.key),
        "rank": rank,
        "score": result.score,
        "score_kind": result.score_kind,
        "truncated": row.truncated or bool(result.released and result.released.truncated),
        "source_version": row.version,
        "contributions": [each._asdict() for each in result.candidate.contributions],
    }
    if row.passage:
        fields |= {
            "title": row.title,
            "passage": row.passage.text,
            "passage_start": row.passage.start,
            "text_length": row.length,
        }
        fields["highlights"] = highlights[row.passage.text]
        fields["reranker_score"] = result.released and result.released.score
    return values.dumps_with(fields, "columns", row.columns)
