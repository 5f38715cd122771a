"""One call: release, score and recheck, with the state between them in memory."""

from __future__ import annotations

from . import answers, catalog, core, db, limits, values, wire
from .binding import Binding
from .candidates import Candidate
from .hints import Any, Sequence
from .rerankers import Reranker, check_timeout
from .rows import Reader


class Call:
    """The arguments that every way of reranking in one call shares."""

    def __init__(
        self,
        query: object,
        reranker: object,
        top_n: object,
        min_score: object,
        failure_policy: object,
        timeout_millis: object,
    ) -> None:
        self._query = values.words(query, "query", limits.QUERY_BYTES)
        self._top_n = None if top_n is None else values.integer(top_n, "top_n", 1, 2**31 - 1)
        self._min_score = None if min_score is None else values.number(min_score, "min_score")
        self._fallback = answers.allows_fallback(failure_policy)
        self.timeout_millis = check_timeout(timeout_millis)
        self.reranker = Reranker(reranker)

    def rank(self, candidates: list[Candidate], *, allow_external: bool) -> answers.Ranking:
        answer = answers.Answer({})
        if candidates:
            answer = self.reranker.ask(
                self._query, candidates, self.timeout_millis, allow_external=allow_external
            )
        return answers.Ranking(candidates, answer, fallback=self._fallback)

    def rank_rows(
        self, reader: Reader, candidates: list[Candidate], columns: Sequence[str] = ()
    ) -> tuple[answers.Ranking, core.Recheck]:
        released = core.release(reader, candidates, strict=False)
        ranking = self.rank(released, allow_external=reader.binding.source["allow_external"])
        return ranking, core.Recheck(reader, ranking.order, columns)

    def select(
        self, ranking: answers.Ranking, order: list[Candidate]
    ) -> list[tuple[Candidate, float | None]]:
        """Apply min_score and top_n. A fallback has no scores to hold to the first."""
        scored = [(each, ranking.scores.get(each.occurrence_id)) for each in order]
        if self._min_score is not None:
            scored = [pair for pair in scored if pair[1] is None or pair[1] >= self._min_score]
        return scored[: self._top_n]


def rerank(
    collection: str | None,
    source_name: str | None,
    query: str | None,
    keys: list[Any] | None,
    reranker: str | None,
    top_n: int | None,
    min_score: float | None,
    filter_json: str | None,
    failure_policy: str | None,
    timeout_millis: int | None,
) -> tuple[object, ...]:
    db.require_execute("rerank")
    call = Call(query, reranker, top_n, min_score, failure_policy, timeout_millis)
    binding = Binding(catalog.collection(collection), source_name)
    reader = Reader(binding, filter_json)
    positions = values.first_positions(keys, "keys")
    call.reranker.admit(len(positions))
    candidates = [Candidate(position, key) for key, position in positions.items()]
    binding.key_type.check(list(positions), lambda index: f"keys[{candidates[index].position}]")
    ranking, recheck = call.rank_rows(reader, candidates)
    status = ranking.status(bool(recheck.hidden or recheck.edited))
    selected = call.select(ranking, list(recheck.kept))
    # As arrays: PL/Python is slow to return many rows.
    return (
        [score for _, score in selected],
        [each.position for each, _ in selected],
        [each.truncated for each, _ in selected],
        call.reranker.model,
        status,
        ranking.degraded_reason,
    )


def rerank_texts(
    query: str | None,
    documents: list[Any] | None,
    reranker: str | None,
    top_n: int | None,
    min_score: float | None,
    failure_policy: str | None,
    timeout_millis: int | None,
) -> list[tuple[object, ...]]:
    call = Call(query, reranker, top_n, min_score, failure_policy, timeout_millis)
    documents = values.flat(documents, "documents")
    call.reranker.admit(len(documents))
    candidates = [Candidate(position, "") for position in range(1, len(documents) + 1)]
    for candidate, document in zip(candidates, documents, strict=True):
        candidate.text = document or ""
        wire.cut(candidate, limits.TEXT_BYTES)
    # The caller holds these texts already, so only the reranker's roles have a say.
    ranking = call.rank(candidates, allow_external=True)
    selected = call.select(ranking, ranking.order)
    return [(each.position, documents[each.position - 1], score) for each, score in selected]
