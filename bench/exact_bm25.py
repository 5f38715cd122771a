"""BM25 over every chunk of an index, in NumPy, to check the engine's pruning against."""

from typing import Any

import numpy as np
import psycopg

K1, B = 1.2, 0.75
TERMS = "SELECT tsvector_to_array(pgcontext_{}.words(%s))"
LENGTHS = "SELECT string_agg(int4send(key0) || int4send(n_words), '') FROM pgcontext_{}.chunks"
POSTINGS = """
    SELECT lexeme, string_agg(int4send(key0) || int4send(cardinality(positions)), '')
    FROM pgcontext_{}.chunks, unnest(ts_filter(setweight(words, 'A', %s::text[]), '{{a}}')) GROUP BY 1"""


def best_scores(
    admin: psycopg.Connection[Any], table: str, questions: list[str]
) -> list[tuple[set[str], int]]:
    """For each question, the keys that score at least as much as the tenth, and how many to expect.

    Each row of the table must be one chunk, with an integer key.
    """
    terms = [admin.execute(TERMS.format(table), [each]).fetchall()[0][0] for each in questions]
    keys, lengths = _pairs(admin.execute(LENGTHS.format(table), binary=True).fetchall()[0][0])
    norms = np.zeros(keys.max() + 1)
    norms[keys] = K1 * (1 - B + B * lengths / lengths.mean())
    wanted = sorted({term for each in terms for term in each})
    postings = dict(admin.execute(POSTINGS.format(table), [wanted], binary=True).fetchall())
    best = []
    for each in terms:
        scores = np.zeros_like(norms)
        for term in filter(postings.__contains__, each):
            docs, tf = _pairs(postings[term])
            scores[docs] += (
                np.log((len(keys) + 1) / (len(docs) + 0.5)) * tf * (K1 + 1) / (tf + norms[docs])
            )
        top = np.flatnonzero((scores >= np.sort(scores)[-10] - 1e-7) & (scores > 0))
        best.append((set(map(str, top)), min(len(top), 10)))
    return best


def _pairs(packed: bytes) -> Any:
    return np.frombuffer(packed, ">i4").reshape(-1, 2).T
