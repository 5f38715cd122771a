"""Running a retriever over judged queries, and summing up what it did."""

import statistics
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import arguments
from ..database.session import ClientSession
from ..errors import RerankError
from ..library import Library
from ..results import Retrieved, decode
from . import metrics
from .datasets import Query

# Reasons for not reranking that are no fault of the reranker.
NOTHING_TO_RERANK = (None, "no_candidates", "query_empty")
MOVERS = 10


@dataclass(frozen=True)
class Trial:
    """One query at one depth. Depth 0 is reranking off."""

    keys: list[str]
    millis: float
    degraded: bool


@dataclass(frozen=True)
class Run:
    depth: int
    quality: dict[str, float] | None
    empty_share: float
    degraded_share: float
    p50_millis: float | None
    p95_millis: float | None
    #: Its nDCG@10 against that of reranking off.
    comparison: metrics.Comparison | None


@dataclass(frozen=True)
class Mover:
    query_id: str
    query: str
    before: float
    after: float


@dataclass(frozen=True)
class Evaluation:
    retriever: str
    revision: int
    role: str
    queries: int
    #: Queries on which the reranker failed. No quality or latency figure includes them.
    counted_apart: int
    verdict: str
    runs: list[Run]
    gained: list[Mover]
    lost: list[Mover]
    notes: list[str]


def try_query(
    library: Library,
    session: ClientSession,
    retriever: dict[str, Any],
    args: dict[str, Any],
    depth: int,
    rows: int,
) -> Trial:
    started = time.perf_counter()
    try:
        request = arguments.request(
            retriever["name"],
            args,
            max_rows=rows,
            revision=retriever["revision"],
            rerank=bool(depth),
            rerank_depth=depth or None,
        )
        found = decode(library.ask(session, request), Retrieved)
    except RerankError as error:
        if not error.by_reranker:
            raise
        keys, degraded = [], True
    else:
        keys = [row.key for row in found.rows]
        degraded = bool(depth) and found.rerank.reason not in NOTHING_TO_RERANK
        degraded |= any(branch.status == "failed" for branch in found.branches)
    return Trial(keys, (time.perf_counter() - started) * 1000, degraded)


def sum_up(
    retriever: dict[str, Any],
    role: str,
    queries: list[Query],
    trials: dict[int, list[Trial]],
    notes: list[str],
) -> Evaluation:
    """Every depth is measured on the same queries, so that the figures compare."""
    sound = [
        n for n in range(len(queries)) if not any(each[n].degraded for each in trials.values())
    ]
    measured = {
        depth: [metrics.measure(each[n].keys, queries[n].grades) for n in sound]
        for depth, each in trials.items()
    }
    ndcg = {depth: [each["ndcg"] for each in measures] for depth, measures in measured.items()}
    runs = []
    for depth, each in trials.items():
        measures, millis = measured[depth], [each[n].millis for n in sound]
        runs.append(
            Run(
                depth,
                {name: statistics.fmean(m[name] for m in measures) for name in measures[0]}
                if sound
                else None,
                statistics.fmean(not trial.keys and not trial.degraded for trial in each),
                statistics.fmean(trial.degraded for trial in each),
                float(np.percentile(millis, 50)) if sound else None,
                float(np.percentile(millis, 95)) if sound else None,
                metrics.compare(np.subtract(ndcg[depth], ndcg[0]).tolist()) if depth else None,
            )
        )
    changes = zip(sound, ndcg[0], ndcg[runs[-1].depth], strict=True)
    movers = [Mover(queries[n].id, queries[n].text, before, after) for n, before, after in changes]
    movers.sort(key=lambda each: each.before - each.after)
    return Evaluation(
        retriever["name"],
        retriever["revision"],
        role,
        len(queries),
        len(queries) - len(sound),
        runs[-1].comparison.verdict if runs[-1].comparison else "not compared",
        runs,
        [each for each in movers[:MOVERS] if each.after > each.before],
        [each for each in movers[: -MOVERS - 1 : -1] if each.after < each.before],
        notes,
    )
