"""One call: release, score and recheck, with the state between them in memory."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import limits, values
from ..host import Host
from ..sources import collection as collections
from ..sources import keys
from ..sources.binding import Binding
from ..sources.rows import Reader, filtered
from ..workers import admission
from . import answers, scoring
from .candidates import Candidate
from .recheck import Recheck
from .release import Released, release


class Options(NamedTuple):
    """The arguments that every way of reranking in one call shares, not yet checked."""

    reranker: object
    top_n: object = None
    min_score: object = None
    failure_policy: object = "require_reranker"
    timeout_millis: object = limits.DEFAULT_WAIT_MILLIS


class Ranked(NamedTuple):
    row: Released
    #: None in a fallback.
    score: float | None


class Reranked(NamedTuple):
    #: Best first, after the recheck, min_score and top_n.
    rows: list[Ranked]
    model: str | None
    model_revision: int | None
    status: str
    degraded_reason: str | None
    #: How many rows were released, and how many of those passed the recheck.
    released: int
    kept: int
    is_external: bool


class Call:
    def __init__(self, host: Host, query: object, options: Options) -> None:
        self._host = host
        self._query = values.non_blank(query, "query", limits.QUERY_BYTES)
        top_n, min_score = options.top_n, options.min_score
        self._top_n = None if top_n is None else values.integer(top_n, "top_n")
        self._min_score = None if min_score is None else values.number(min_score, "min_score")
        self._fallback = answers.allows_fallback(options.failure_policy)
        self.seconds = values.timeout(options.timeout_millis) / 1000
        self.reranker = admission.model(host.definitions, "reranker", options.reranker)

    def admit(self, candidates: int) -> None:
        """Refuse a caller or a size before any row is read."""
        admission.require_listed(self.reranker)
        admission.require_at_most(candidates, self.reranker.max_candidates, self.reranker.title)

    def rank_rows(
        self,
        reader: Reader,
        candidates: list[Candidate],
        deadline: float,
        excerpt: Callable[[Released], Released] | None = None,
    ) -> Reranked:
        """With an `excerpt`, only what it keeps of each text is scored."""
        released = release(reader, candidates, strict=False)
        if excerpt:
            released = list(map(excerpt, released))

        def still_allowed(rows: list[Released]) -> list[Released]:
            return Recheck(reader, rows).kept

        allow_external = reader.binding.source.allow_external
        return self._rank(released, still_allowed, allow_external, deadline)

    def rank_texts(self, texts: list[Released]) -> Reranked:
        # The caller holds these texts already, so only the reranker's roles have a say.
        return self._rank(texts, list, True, time.monotonic() + self.seconds)

    def _rank(
        self,
        released: list[Released],
        still_allowed: Callable[[list[Released]], list[Released]],
        allow_external: bool,
        deadline: float,
    ) -> Reranked:
        scored = scoring.Scored([], {})
        if released:
            scored = scoring.score(
                self._host,
                self.reranker,
                self._query,
                released,
                still_allowed=still_allowed,
                allow_external=allow_external,
                deadline=deadline,
            )
        order = answers.order(scored.asked, scored.answer, fallback=self._fallback)
        kept = still_allowed(order.rows)
        rows = [Ranked(each, order.score(each)) for each in kept]
        if self._min_score is not None:  # A fallback has no scores to hold to it.
            rows = [each for each in rows if each.score is None or each.score >= self._min_score]
        named = scored.served or self.reranker
        return Reranked(
            rows=rows[: self._top_n],
            model=named.model,
            model_revision=named.model_revision,
            status=order.status(rows_left_out=len(kept) < len(released)),
            degraded_reason=order.degraded_reason,
            released=len(released),
            kept=len(kept),
            is_external=bool(scored.served and scored.served.external),
        )


def rerank(
    host: Host,
    collection: object,
    source_name: object,
    query: object,
    key_texts: list[Any] | None,
    filter_json: str | None,
    options: Options,
) -> Reranked:
    """Each row's `candidate.position` is where its key stands in `key_texts`, from 1."""
    call = Call(host, query, options)
    deadline = time.monotonic() + call.seconds
    binding = Binding(host, collections.get(host, collection), source_name)
    reader = filtered(binding, filter_json, deadline)
    positions = values.first_positions(key_texts, "keys")
    call.admit(len(positions))
    candidates = [
        Candidate.at(position, key)
        for text, position in positions.items()
        if (key := keys.from_text(text, len(binding.key.names), f"keys[{position}]"))
    ]
    named = [each.key for each in candidates]
    binding.key.check(host.session, named, lambda index: f"keys[{candidates[index].position}]")
    return call.rank_rows(reader, candidates, deadline)


def rerank_texts(
    host: Host, query: object, documents: list[Any] | None, options: Options
) -> Reranked:
    """Each row's `candidate.position` is where its text stands in `documents`, from 1."""
    call = Call(host, query, options)
    documents = values.flat(documents, "documents")
    call.admit(len(documents))
    texts = [
        Released(Candidate.at(position, ()), position, 1, b"", text or "", False)
        for position, text in enumerate(documents, 1)
    ]
    return call.rank_texts([each.cut(limits.TEXT_BYTES) for each in texts])
