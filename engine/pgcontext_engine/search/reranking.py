"""A retriever's second stage: reranking the best of what its branches found."""

import math
import time
from itertools import islice

from .. import values
from ..errors import every_row_changed
from ..host import Host
from ..ranking.candidates import Candidate
from ..ranking.release import release
from ..ranking.rerank import RerankArguments, RerankCall, RerankOutcome
from ..retrievers.definition import RerankSettings
from ..sources.rows import RowReader
from .groups import Groups, first_of_each
from .passage_reader import PassageReader
from .results import RerankReport, Result

# A score of exactly 0 or 1 would have an infinite logit, so it is moved inwards by this much.
EPSILON = 1e-7
# This is about the standard deviation of a small cross-encoder's logits over a search's best rows.
LOGIT_STDDEV = 3.5


class RerankStage:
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
        self._call: RerankCall | None = None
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
            reason, policy = "no_candidates", failure_policy or settings.failure_policy
            arguments = settings.reranker, None, settings.min_score, policy, settings.timeout_millis
            self._call = RerankCall(host, question, RerankArguments(*arguments))
            self._call.admit(self._depth)
        self.report = RerankReport(reason=reason, reranker=settings.reranker)

    def run(
        self,
        reader: RowReader,
        passages: PassageReader | None,
        fused: list[Candidate],
        groups: Groups,
    ) -> list[Result]:
        """Return the rows, best first. Those past the reranker's depth follow only in a blend."""
        call, settings = self._call, self._settings
        if not (call and settings and fused):
            return [Result(each, each.fused_score) for each in fused]
        started, blend = time.monotonic(), settings.blend
        reader.deadline = min(started + call.seconds, reader.deadline or math.inf)
        # A few groups may have all the best rows, so the first rows of further groups are added.
        firsts = islice(
            first_of_each((each.key for each in fused), groups), math.ceil(self._depth / 2)
        )
        top, extra = (
            fused[: self._depth],
            [fused[index] for index in firsts if index >= self._depth],
        )
        candidates = (top + extra)[: call.reranker.max_candidates]
        keys = [each.key for each in candidates]
        rows = passages.read(keys) if passages and blend is not None else None
        released = release(reader, candidates, rows)
        reranked = call.rank_rows(reader, released, reader.deadline, len(candidates) - len(top))
        if not reranked.kept:
            raise every_row_changed()
        self.rows_changed = any(each.key not in reranked.kept for each in top)
        self.report = self.report._replace(
            applied=not reranked.degraded_reason,
            reason=reranked.degraded_reason,
            model=reranked.model,
            model_revision=reranked.model_revision,
            candidates=len(reranked.kept),
            millis=round((time.monotonic() - started) * 1000, 2),
        )
        rest = (
            []
            if blend is None
            else [each for each in fused[self._depth :] if each.key not in reranked.kept]
        )
        if reranked.degraded_reason:
            results = [
                Result(row.candidate, row.candidate.fused_score, "fused", row)
                for row in reranked.rows
            ]
            results += [Result(each, each.fused_score) for each in rest]
            return sorted(results, key=lambda each: each.candidate.fused_rank)
        if blend is None:
            return [Result(row.candidate, row.score or 0, "reranker", row) for row in reranked.rows]
        # A row that was not scored cannot be said to reach min_score.
        return _blend(reranked, rest if settings.min_score is None else [], blend)


def _blend(reranked: RerankOutcome, rest: list[Candidate], weight: float) -> list[Result]:
    """Add the fused scores to the logits, so that what the first stage knew is not lost.

    The rest follow in fused order, as if each had the lowest logit.
    """
    logits = [_logit(row.score or 0) for row in reranked.rows]
    if reranked.is_external and logits:
        logits = _standardized(logits)  # A provider's scores are on a scale of its own.
    scored = [
        Result(row.candidate, logit + weight * row.candidate.fused_score, "blended", row)
        for row, logit in zip(reranked.rows, logits, strict=True)
    ]
    scored.sort(key=lambda each: (-each.score, each.candidate.fused_rank))
    lowest = min(logits, default=0)
    return scored + [Result(each, lowest + weight * each.fused_score, "blended") for each in rest]


def _logit(score: float) -> float:
    probability = min(max(score, EPSILON), 1 - EPSILON)
    return math.log(probability / (1 - probability))


def _standardized(logits: list[float]) -> list[float]:
    import statistics  # Each new backend compiles what it imports.

    mean, stddev = statistics.fmean(logits), statistics.pstdev(logits)
    return [(each - mean) / stddev * LOGIT_STDDEV if stddev > 1e-9 else 0 for each in logits]
