"""A retriever's second stage: reranking the best of what its branches found."""

import math
import time

from .. import limits, values
from ..errors import every_row_changed
from ..host import Host
from ..ranking.candidates import Candidate
from ..ranking.release import Released
from ..ranking.rerank import Call, Options, Reranked
from ..sources.rows import Reader
from .branches import millis_since
from .definition import RerankSettings
from .passages import Chooser
from .results import Choice, RerankReport

# A score of exactly 0 or 1 counts as this near to it.
NEAREST_TO_CERTAIN = 1e-7
# About the spread of a small cross-encoder's logits over a search's best rows.
USUAL_SPREAD = 3.5


class SecondStage:
    def __init__(
        self,
        host: Host,
        settings: RerankSettings | None,
        question: str,
        is_wanted: bool,
        depth: int | None,
        failure_policy: str | None,
    ) -> None:
        self._settings = settings
        self._call: Call | None = None
        self.report = RerankReport(reason="not_configured")
        #: Whether a row was left out because it changed.
        self.rows_changed = False
        if settings is None:
            return
        self._depth = settings.max_candidates
        if depth is not None:
            self._depth = values.at_most(depth, "rerank_depth", settings.max_candidates)
        if not (is_wanted and settings.enabled):
            reason = "disabled"
        elif not question.strip():
            reason = "query_empty"
        else:
            reason = "no_candidates"
            policy = settings.min_score, failure_policy or settings.failure_policy
            options = Options(settings.reranker, None, *policy, settings.timeout_millis)
            self._call = Call(host, question, options)
            self._call.admit(self._depth)
        self.report = RerankReport(reason=reason, reranker=settings.reranker)

    def apply(self, reader: Reader, fused: list[Candidate], chooser: Chooser) -> list[Choice]:
        """The rows, best first. Past the reranker's depth, only a blend returns any."""
        call, settings = self._call, self._settings
        if not (call and settings and fused):
            return [Choice(each, each.fused_score) for each in fused]
        blend = settings.blend

        def excerpt(row: Released) -> Released:
            if blend is None:
                return row.cut(limits.TEXT_BYTES)
            return row._replace(text=chooser.excerpt(row.text[: limits.SEARCHED_CHARS]))

        started, best = time.monotonic(), fused[: self._depth]
        others = [] if blend is None else fused[self._depth :]
        reader.deadline = min(started + call.seconds, reader.deadline or math.inf)
        reranked = call.rank_rows(reader, best, reader.deadline, excerpt)
        if not reranked.kept:
            raise every_row_changed()
        self.rows_changed = reranked.kept < len(best)
        self.report = self.report._replace(
            applied=not reranked.degraded_reason,
            reason=reranked.degraded_reason,
            model=reranked.model,
            model_revision=reranked.model_revision,
            candidates=reranked.kept,
            millis=millis_since(started),
        )
        if reranked.degraded_reason:
            rows = [row for row, _ in reranked.rows]
            kept = [Choice(row.candidate, row.candidate.fused_score, "fused", row) for row in rows]
            return kept + [Choice(each, each.fused_score) for each in others]
        if blend is None:
            return [
                Choice(row.candidate, score or 0, "reranker", row, score)
                for row, score in reranked.rows
            ]
        # A row that was not scored cannot be said to reach min_score.
        return _blend(reranked, others if settings.min_score is None else [], blend)


def _blend(reranked: Reranked, others: list[Candidate], weight: float) -> list[Choice]:
    """Replacing the first stage's order would lose what it knew. Rows past the reranker's depth
    follow in that order, as if each had the least of the logits."""
    logits = [_logit(score or 0) for _, score in reranked.rows]
    if reranked.is_external and logits:
        logits = _standardized(logits)
    scored = [
        Choice(row.candidate, logit + weight * row.candidate.fused_score, "blended", row, score)
        for (row, score), logit in zip(reranked.rows, logits, strict=True)
    ]
    scored.sort(key=lambda each: (-each.score, each.candidate.fused_rank))
    least = min(logits, default=0)
    return scored + [Choice(each, least + weight * each.fused_score, "blended") for each in others]


def _logit(score: float) -> float:
    chance = min(max(score, NEAREST_TO_CERTAIN), 1 - NEAREST_TO_CERTAIN)
    return math.log(chance / (1 - chance))


def _standardized(logits: list[float]) -> list[float]:
    """A provider's scores are on a scale of its own."""
    import statistics  # Each new backend compiles what it imports.

    mean, spread = statistics.fmean(logits), statistics.pstdev(logits)
    return [(each - mean) / spread * USUAL_SPREAD if spread > 1e-9 else 0 for each in logits]
