"""Choosing which entries of a large set are worth scoring: those with a rare term, or with two rarer ones."""

from collections.abc import Iterator
from itertools import combinations
from math import prod

from ..storage import tsvectors
from ..storage.protocol import KeywordQuery, Sample

#: About so many entries are scored at first, and so many more each time that this finds too few rows.
N_CANDIDATES, WIDENING = 5_000, 8
#: The statistics come from one entry in `MAX_STRIDE`, within these bounds.
MIN_COUNTED, MAX_COUNTED, MAX_STRIDE = 6_000, 20_000, 64
MAX_PAIRED_TERMS = 8
MAX_RARE_DF = 1
MAX_WIDTH = 3
MIN_BUDGET = 2

Clause = tuple[str, ...]


def queries(sample: Sample, terms: list[str]) -> Iterator[KeywordQuery]:
    """Yield ever wider queries. The last scores every entry that has any term."""
    if not sample.docs:
        yield KeywordQuery(terms, tsvectors.any_of(terms))
        return
    n_counted = min(max(sample.n_docs / MAX_STRIDE, MIN_COUNTED), MAX_COUNTED)
    stride, size = round(sample.n_docs / n_counted), len(sample.docs)
    postings = {term: {n for n, found in enumerate(sample.docs) if term in found} for term in terms}
    by_df = sorted(terms, key=lambda term: len(postings[term]))
    # A term that the sample hardly has is always taken, since only that gives its idf.
    chosen: list[Clause] = [(term,) for term in by_df if len(postings[term]) <= MAX_RARE_DF]
    others, covered = by_df[len(chosen) :], set[int]()
    clauses: list[Clause] = [(term,) for term in others]
    for width in range(2, MAX_WIDTH + 1):
        clauses += combinations(others[:MAX_PAIRED_TERMS], width)
    budget = max(N_CANDIDATES * size / sample.n_docs, MIN_BUDGET)
    # This is the descending order of the sums of their idfs.
    for clause in sorted(
        clauses, key=lambda each: prod(len(postings[term]) / size for term in each)
    ):
        covered |= set.intersection(*(postings[term] for term in clause))
        if chosen and len(covered) > budget:
            yield KeywordQuery(terms, _as_tsquery(chosen), stride)
            budget = max(budget * WIDENING, len(covered))
        chosen.append(clause)
    yield KeywordQuery(terms, tsvectors.any_of(terms), stride)


def _as_tsquery(clauses: list[Clause]) -> str:
    """Group the clauses by their rarest term, so that most entries are tested once for each term."""
    rests: dict[str, list[Clause]] = {}
    for clause in clauses:
        rests.setdefault(clause[0], []).append(clause[1:])
    return " | ".join(
        tsvectors.quoted(term) + ("" if () in rest else f" & ({_as_tsquery(rest)})")
        for term, rest in rests.items()
    )
