"""The SQL functions that rerank in one call."""

from typing import Any

from pgcontext_engine.host import Host
from pgcontext_engine.ranking import rerank as engine

from . import degraded, roles


def rerank(host: Host, *arguments: Any) -> tuple[object, ...]:
    roles.require_execute(host, "rerank")
    collection, source_name, query, keys, reranker, top_n, min_score, filter_json, *more = arguments
    options = engine.RerankArguments(reranker, top_n, min_score, *more)
    reranked = engine.rerank(host, collection, source_name, query, keys, filter_json, options)
    _log_if_degraded(host, options.reranker, reranked)
    if reranked.n_released and not reranked.kept_keys:  # No row is left to carry the status.
        host.session.warn("every row changed while it was scored", "Run the search again.")
    return (
        [row.score for row in reranked.rows],
        [row.candidate.position for row in reranked.rows],
        [row.truncated for row in reranked.rows],
        reranked.model,
        reranked.status,
        reranked.degraded_reason,
    )


def rerank_texts(
    host: Host, query: str | None, documents: list[Any] | None, *more: Any
) -> list[tuple[object, ...]]:
    options = engine.RerankArguments(*more)
    reranked = engine.rerank_texts(host, query, documents, options)
    _log_if_degraded(host, options.reranker, reranked)
    by_position = dict(enumerate(documents or [], 1))
    return [
        (row.candidate.position, by_position[row.candidate.position], row.score)
        for row in reranked.rows
    ]


def _log_if_degraded(host: Host, reranker: object, reranked: engine.RerankOutcome) -> None:
    if reranked.degraded_reason:
        degraded.log(host, f'reranker "{reranker}"', reranked.degraded_reason)
