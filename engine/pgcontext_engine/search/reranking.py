"""A retriever's second stage: reranking the best of what its branches found."""

import math
import time

from .. import limits, values
from ..errors import every_row_changed
from ..ranking.candidates import Candidate
from ..ranking.release import Released, release
from ..ranking.rerank import RerankArguments, RerankCall, RerankOutcome
from ..retrievers.definition import RerankSettings
from ..sources.keys import Key
from ..sources.rows import RowReader, Span
from . import chunks
from .groups import Groups, first_of_each
from .passage_reader import PassageReader
from .request import Request
from .results import RerankReport, Result

# A score of exactly 0 or 1 would have an infinite logit, so it is moved inwards by this much.
EPSILON = 1e-7
# This is about the standard deviation of a small cross-encoder's logits over a search's best rows.
LOGIT_STDDEV = 3.5
# Texts that differ in a detail, such as a date, get logits that are about this far apart.
RECENCY_LOGITS = 1
# The reranker reads the rows that trail the best by at most this much in the blend, and at least this many.
MAX_SCORE_GAP, MIN_RERANKED = 2.25, 6


class RerankStage:
    def __init__(
        self, reader: RowReader, settings: RerankSettings | None, question: str, request: Request
    ) -> None:
        self._reader, self._settings = reader, settings
        is_wanted = values.boolean(request.rerank, "rerank")
        self._call: RerankCall | None = None
        self.report = RerankReport(reason="not_configured")
        #: Whether a row was left out because it changed.
        self.rows_changed = False
        if settings is None:
            return
        self._depth = settings.max_candidates
        if request.rerank_depth is not None:
            self._depth = values.at_most(request.rerank_depth, "rerank_depth", self._depth)
        if not (is_wanted and settings.enabled):
            reason = "disabled"
        elif not question.strip():
            reason = "query_empty"
        else:
            reason, policy = "no_candidates", request.failure_policy or settings.failure_policy
            arguments = RerankArguments(
                settings.reranker, None, settings.min_score, policy, settings.timeout_millis
            )
            self._call = RerankCall(reader.binding.host, question, arguments)
            self._call.admit(self._depth)
        self.report = RerankReport(reason=reason, reranker=settings.reranker)

    def run(
        self,
        passages: PassageReader | None,
        fused: list[Candidate],
        groups: Groups,
        leading: list[tuple[Key, Span]],
    ) -> list[Result]:
        """Return the rows, best first. Those past the reranker's depth follow only in a blend."""
        call, settings, reader = self._call, self._settings, self._reader
        if not (call and settings and fused):
            return list(map(_with_fused_score, fused))
        started, blend, depth = time.monotonic(), settings.blend, self._depth
        reader.deadline = reader.deadline_within(call.seconds)
        # A row that was not scored cannot be said to reach min_score.
        keeps_rest = blend is not None and settings.min_score is None
        # A few groups may have all the best rows, so the first rows of further groups are added.
        # Each group's first row leads the list, so that the model's candidate limit drops no group.
        n_groups = math.ceil(depth / 2) if keeps_rest else depth
        firsts = first_of_each([each.key for each in fused], groups)[:n_groups] if groups else []
        # Whoever raises the depth past its default wants those rows read.
        may_skip = keeps_rest and depth <= limits.RERANK_DEPTH
        n_best = _n_contenders(fused[:depth], blend or 0) if may_skip else depth
        indexes = dict.fromkeys([*firsts, *range(min(n_best, len(fused)))])
        candidates = [fused[index] for index in indexes][: call.reranker.max_candidates]
        n_required, rows = min(len(candidates), depth), None
        if passages and blend is not None:
            rows = passages.read(candidates)
            more = chunks.unread_parts(passages, candidates, leading, len(fused))
            more = more[: call.reranker.max_candidates - len(candidates)]
            candidates, rows = candidates + more, rows + (passages.read(more) if more else [])
        released = release(reader, candidates, rows)
        reranked = call.rank_rows(reader, released, reader.deadline, len(candidates) - n_required)
        if not (reranked.kept_keys or (passages and passages.any_outdated)):
            raise every_row_changed()
        self.rows_changed = any(
            each.key not in reranked.kept_keys for each in candidates[:n_required]
        )
        self.report = self.report._replace(
            applied=not reranked.degraded_reason,
            reason=reranked.degraded_reason,
            model=reranked.model,
            model_revision=reranked.model_revision,
            candidates=len(reranked.kept_keys),
            millis=round((time.monotonic() - started) * 1000, 2),
        )
        rest = [] if blend is None else [each for n, each in enumerate(fused) if n not in indexes]
        if reranked.degraded_reason:
            listed = [row for row in reranked.rows if row.candidate.position <= len(fused)]
            results = [_with_fused_score(row.candidate, row) for row in listed]
            results += map(_with_fused_score, rest)
            return sorted(results, key=lambda each: each.candidate.fused_rank)
        if blend is None:
            return [Result(row.candidate, row.score or 0, "reranker", row) for row in reranked.rows]
        scored = {(each.key, each.span) for each in candidates}
        rest = [each for each in rest if (each.key, each.span) not in scored]
        return _blend(reranked, rest if keeps_rest else [], blend)


def _n_contenders(fused: list[Candidate], weight: float) -> int:
    """Return how many rows to score. One that starts far behind in the blend seldom catches up."""
    leads = (weight * (fused[0].fused_score - each.fused_score) for each in fused)
    return max(sum(each <= MAX_SCORE_GAP for each in leads), min(MIN_RERANKED, len(fused)))


def _with_fused_score(candidate: Candidate, released: Released | None = None) -> Result:
    return Result(candidate, candidate.fused_score, "fused", released)


def _blend(reranked: RerankOutcome, rest: list[Candidate], weight: float) -> list[Result]:
    """Add the fused scores to the logits, so that what the first stage knew is not lost.

    The rest follow in fused order, as if each had the lowest logit.
    """
    logits = [_logit(row.score or 0) for row in reranked.rows]
    if reranked.is_external and logits:
        logits = _standardized(logits)  # A provider's scores are on a scale of its own.
    scored = [
        Result(row.candidate, logit + _first_stage(row.candidate, weight), "blended", row)
        for row, logit in zip(reranked.rows, logits, strict=True)
    ]
    scored.sort(key=lambda each: (-each.score, each.candidate.fused_rank))
    lowest = min(logits, default=0)
    return scored + [Result(each, lowest + weight * each.fused_score, "blended") for each in rest]


def _first_stage(candidate: Candidate, weight: float) -> float:
    return weight * candidate.fused_score + RECENCY_LOGITS * candidate.recency * min(
        candidate.fused_score, 1
    )


def _logit(score: float) -> float:
    probability = min(max(score, EPSILON), 1 - EPSILON)
    return math.log(probability / (1 - probability))


def _standardized(logits: list[float]) -> list[float]:
    import statistics  # Each new backend compiles what it imports.

    mean, stddev = statistics.fmean(logits), statistics.pstdev(logits)
    return [(each - mean) / stddev * LOGIT_STDDEV if stddev > 1e-9 else 0 for each in logits]
