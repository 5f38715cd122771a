"""Choosing which chunks of the fused rows are candidates."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ..branches.base import BranchResult
from ..ranking.candidates import Candidate
from ..sources.keys import Key
from ..sources.rows import Span
from .passage_reader import PassageReader

#: Each branch gives at least so many chunks of a row, since the branches may agree on a second best.
MIN_CHUNKS_PER_ROW = 3
#: Without an index, only so many rows are read to find several passages in each.
N_ROWS_TO_SPLIT = 20
MIN_PART_CHARS = 40
#: The reranker reads all of each branch's best chunks, and not only where the question's words are.
N_TOP_CHUNKS = 2


def by_chunk(
    fused: list[Candidate],
    branches: list[BranchResult],
    passages: PassageReader | None,
    per_row: int,
) -> list[Candidate]:
    """Return up to `per_row` candidates for each row, best first. The first has the row's own score."""
    strengths = {each.branch.name: dict(_strengths(each)) for each in branches}
    unchunked = passages.split(fused[:N_ROWS_TO_SPLIT], per_row) if passages and per_row > 1 else {}
    starts = {hit.key: hit.phrase_start for each in branches for hit in each.hits if hit.n_phrases}
    scored = []
    for row in fused:
        parts = sorted(row.contributions, key=lambda each: each.rank)
        # A deeper page finds a row in more branches. So that pages agree, only those that add to its score count.
        counted = [each for each in parts if each.contribution] or parts[:1]
        shares: dict[Span | None, float] = {}
        for part in counted:
            for span, strength in strengths[part.profile][row.key].items():
                shares[span] = shares.get(span, 0) + part.contribution * strength
        if row.key in unchunked:
            shares = {span: each * row.fused_score for span, each in unchunked[row.key].items()}
        spans = sorted(shares, key=lambda span: -shares[span])
        if (start := starts.get(row.key)) is not None:
            chunks = [span for part in parts for span in strengths[part.profile][row.key] if span]
            # A phrase's pattern starts with the character before it.
            with_phrase = [each for each in chunks if each.start <= start + 1 < each.end]
            spans = list(dict.fromkeys([*with_phrase, *spans]))
        # The whole text overlaps every chunk.
        spans = [None] if spans[0] is None else list(filter(None, spans))
        for nth, span in enumerate(spans[:per_row]):
            score = shares[span] if nth else row.fused_score
            scored.append(row._replace(span=span, fused_score=min(score, row.fused_score)))
    scored.sort(key=lambda each: (-each.n_phrases, -each.fused_score))
    return renumbered(scored)


def top_chunks(branches: Sequence[BranchResult]) -> list[tuple[Key, Span]]:
    """Return the best few chunks of each branch."""
    found = []
    for branch in branches:
        # The reranker reads the question as it was typed, so it could not tell where a corrected word is.
        if branch.matching and branch.matching.corrections:
            continue
        hits = [each for each in branch.hits[:N_TOP_CHUNKS] if each.text_digest is not None]
        chunks = [(score, hit.key, span) for hit in hits for span, score in hit.spans.items()]
        found += [each[1:] for each in sorted(chunks, key=lambda each: -each[0])[:N_TOP_CHUNKS]]
    return list(dict.fromkeys(found))


def unread_parts(
    passages: PassageReader,
    candidates: list[Candidate],
    top_chunks: list[tuple[Key, Span]],
    n_listed: int,
) -> list[Candidate]:
    """Return candidates for what the passages of these leave out of the top chunks.

    An answer may share no word with the question, and then only the reranker can tell where it is.
    """
    by_chunk = {(each.key, each.span): each for each in candidates}
    best = {each.key: each for each in reversed(candidates)}
    parts = []
    for key, chunk in top_chunks:
        if candidate := by_chunk.get((key, chunk)):
            passage = passages.span_of(candidate)
            rest = Span(chunk.start, passage.start), Span(passage.end, chunk.end)
            parts += [
                candidate._replace(span=each)
                for each in rest
                if each.end - each.start >= MIN_PART_CHARS
            ]
        elif key in best and best[key].span:
            parts.append(best[key]._replace(span=chunk))
    return renumbered(parts, n_listed + 1)


def renumbered(candidates: list[Candidate], start: int = 1) -> list[Candidate]:
    return [
        each._replace(position=n, occurrence_id=n, fused_rank=n)
        for n, each in enumerate(candidates, start)
    ]


def _strengths(branch: BranchResult) -> Iterator[tuple[Key, dict[Span | None, float]]]:
    """Yield each row's chunks, scaled from 1 for its best to 0 for the least that the branch fused."""
    fused = [hit for hit in islice(branch.hits, branch.n_fused) if hit.spans]
    floor = branch.unlisted_score
    if floor is None:
        floor = min((min(hit.spans.values()) for hit in fused), default=0)
    for hit in branch.hits:
        if hit.text_digest is None:
            yield hit.key, {None: 1}
            continue
        height = max(hit.spans.values()) - floor
        yield (
            hit.key,
            {
                span: (score - floor) / height if height > 0 else 1
                for span, score in hit.spans.items()
            },
        )
