"""Choosing which entries of a large set are worth scoring: those whose terms have the highest sum of idfs."""

from collections.abc import Iterator
from itertools import combinations
from math import prod

from ..storage import tsvectors
from ..storage.protocol import KeywordQuery, Sample

#: About this many entries are scored at first.
N_CANDIDATES = 2_500
#: Whenever that finds too few rows, the number grows by this factor.
WIDENING = 8
#: The candidates include at least this many entries of the sample, since fewer say little about the whole.
MIN_SAMPLED_CANDIDATES = 3
#: The statistics come from one entry in `STRIDE`, within these bounds on their number.
STRIDE, MIN_COUNTED, MAX_COUNTED = 70, 3_000, 15_000
MAX_CLAUSE_TERMS = 3
#: Only this many of the rarest terms are combined into clauses.
MAX_COMBINED_TERMS = 6

#: Terms that an entry must all have, rarest first.
Clause = tuple[str, ...]


def queries(sample: Sample, terms: list[str]) -> Iterator[KeywordQuery]:
    """Yield ever wider queries. The last scores every entry that has any term."""
    if not sample.docs:
        yield KeywordQuery(terms, tsvectors.any_of(terms))
        return
    size = len(sample.docs)
    stride = round(sample.n_docs / min(max(sample.n_docs / STRIDE, MIN_COUNTED), MAX_COUNTED))
    postings = {term: {n for n, found in enumerate(sample.docs) if term in found} for term in terms}
    by_df = sorted(terms, key=lambda term: len(postings[term]))
    # A term that the sample hardly has is always taken, since only that gives its idf.
    n_rare = sum(len(each) <= 1 for each in postings.values())
    chosen: list[Clause] = [(term,) for term in by_df[:n_rare]]
    others = by_df[n_rare:]
    clauses: list[Clause] = [(term,) for term in others]
    for width in range(2, MAX_CLAUSE_TERMS + 1):
        clauses += combinations(others[:MAX_COMBINED_TERMS], width)
    clauses.sort(key=lambda each: prod(len(postings[term]) / size for term in each))

    budget = max(N_CANDIDATES * size / sample.n_docs, MIN_SAMPLED_CANDIDATES)
    covered: set[int] = set()
    for clause in clauses:
        covered |= set.intersection(*(postings[term] for term in clause))
        if len(covered) > budget:
            if any(len(each) == 1 for each in chosen):
                yield _query(terms, chosen, stride)
            # Also take the rarest sampled term alone, since the rarer terms may match no entry.
            if (rarest := (others[0],)) not in chosen and clause != rarest:
                chosen.append(rarest)
                yield _query(terms, chosen, stride)
            budget = max(budget * WIDENING, len(covered))
        chosen.append(clause)
    yield _query(terms, [(term,) for term in terms], stride)


def _query(terms: list[str], clauses: list[Clause], stride: int) -> KeywordQuery:
    sufficient = [each[0] for each in clauses if len(each) == 1]
    # An error in the estimated idfs then hardly changes the order, so fewer entries are counted.
    if len(sufficient) == len(terms) or len(terms) <= 2:
        stride *= 4
    return KeywordQuery(terms, _as_tsquery(clauses), stride, sufficient)


def _as_tsquery(clauses: list[Clause]) -> str:
    """Group the clauses by their rarest term, so that most entries are tested once for each term."""
    rests: dict[str, list[Clause]] = {}
    for clause in clauses:
        rests.setdefault(clause[0], []).append(clause[1:])
    return " | ".join(
        tsvectors.quoted(term) + ("" if () in rest else f" & ({_as_tsquery(rest)})")
        for term, rest in rests.items()
    )
