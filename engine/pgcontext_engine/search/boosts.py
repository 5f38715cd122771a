"""Keeping titles, recency and phrases in force after fusion, and after reranking."""

from collections.abc import Sequence

from ..branches.base import BranchResult
from ..branches.relevance import Relevance
from ..ranking.candidates import Candidate
from .chunks import renumbered
from .results import Result

#: The most that recency adds to a fused score, as a share of it.
RECENCY_SHARE = 0.1
#: Each phrase adds this to a score, which is more than all else can.
PHRASE_SCORE = 1000


def apply(
    fused: list[Candidate], branches: Sequence[BranchResult], relevance: Relevance
) -> list[Candidate]:
    """Return the rows with their titles and recency in their scores, and with their phrases counted."""
    titles, recency, n_phrases, unfused = {}, {}, {}, {}
    for branch in branches:
        for rank, hit in enumerate(branch.hits):
            # A deeper page has more hits. So that pages agree, only those that add to fused scores count.
            is_fused = branch.n_fused is None or rank < branch.n_fused
            if is_fused and hit.title_match:
                titles[hit.key] = hit.title_match
            if is_fused and hit.recency:
                recency[hit.key] = hit.recency
            if hit.n_phrases:
                n_phrases[hit.key] = hit.n_phrases
                if rank >= (branch.n_fused or 0):
                    unfused[hit.key] = rank
    boosted = []
    for row in fused:
        # Cubing makes the boost negligible unless the title nearly equals the question.
        title = (relevance.title_weight - 1) * titles.get(row.key, 0) ** 3 * fused[0].fused_score
        score = (row.fused_score + title) * (1 + RECENCY_SHARE * recency.get(row.key, 0))
        row = row._replace(n_phrases=n_phrases.get(row.key, 0), recency=recency.get(row.key, 0))
        boosted.append(row._replace(fused_score=0 if row.key in unfused else score))
    boosted.sort(key=lambda each: (-each.n_phrases, -each.fused_score, unfused.get(each.key, 0)))
    return renumbered(boosted)


def phrases_first(ranked: list[Result]) -> list[Result]:
    """Put the rows that have phrases first. A score that is the reranker's own stays as it is."""
    return [
        each._replace(score=each.score + PHRASE_SCORE * each.candidate.n_phrases)
        if each.candidate.n_phrases and each.score_kind != "reranker"
        else each
        for each in sorted(ranked, key=lambda each: -each.candidate.n_phrases)
    ]
