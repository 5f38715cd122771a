"""One call: release, score and recheck, with the state between them in memory."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import limits, values
from ..host import Host
from ..sources import collection as collections
from ..sources import keys
from ..sources.binding import Binding
from ..sources.keys import Key
from ..sources.rows import RowReader, make_reader
from ..workers import admission
from . import ordering, scoring
from .candidates import Candidate
from .recheck import Recheck
from .release import Released, release


class RerankArguments(NamedTuple):
    """The unchecked arguments that every way of reranking in one call shares."""

    reranker: object
    top_n: object = None
    min_score: object = None
    failure_policy: object = "require_reranker"
    timeout_millis: object = limits.DEFAULT_WAIT_MILLIS


class RerankOutcome(NamedTuple):
    #: Best first, after the recheck, min_score and top_n.
    rows: list[Released]
    model: str | None
    model_revision: int | None
    status: str
    degraded_reason: str | None
    #: How many rows were released, and the keys of those that passed the recheck.
    n_released: int
    kept: set[Key]
    is_external: bool


class RerankCall:
    def __init__(self, host: Host, query: object, options: RerankArguments) -> None:
        self._host = host
        self._query = values.non_blank(query, "query", limits.QUERY_BYTES)
        top_n, min_score = options.top_n, options.min_score
        self._top_n = None if top_n is None else values.integer(top_n, "top_n")
        self._min_score = None if min_score is None else values.number(min_score, "min_score")
        self._fallback = ordering.allows_fallback(options.failure_policy)
        self.seconds = values.timeout(options.timeout_millis) / 1000
        self.reranker = admission.get_model(host.definitions, "reranker", options.reranker)

    def admit(self, candidates: int) -> None:
        """Refuse a caller or a size before any row is read."""
        admission.require_allowed_role(self.reranker)
        admission.check_candidate_limit(
            candidates, self.reranker.max_candidates, self.reranker.title
        )

    def rank_rows(
        self, reader: RowReader, released: list[Released], deadline: float, n_optional: int = 0
    ) -> RerankOutcome:
        """Score and recheck. The last `n_optional` rows are left out if the model takes no more."""

        def recheck(rows: list[Released]) -> list[Released]:
            return Recheck(reader, rows).kept

        allow_external = reader.binding.source.allow_external
        return self._rank(released, recheck, allow_external, deadline, n_optional)

    def rank_texts(self, texts: list[Released]) -> RerankOutcome:
        # The caller holds these texts already, so only the reranker's allowed_roles apply.
        return self._rank(texts, list, True, time.monotonic() + self.seconds, 0)

    def _rank(
        self,
        released: list[Released],
        recheck: Callable[[list[Released]], list[Released]],
        allow_external: bool,
        deadline: float,
        n_optional: int,
    ) -> RerankOutcome:
        scored = scoring.score(
            self._host,
            self.reranker,
            self._query,
            released,
            recheck=recheck,
            allow_external=allow_external,
            deadline=deadline,
            n_optional=n_optional,
        )
        order = ordering.order(scored.sent, scored.answer, fallback=self._fallback)
        rows = kept = recheck(order.rows)
        if self._min_score is not None:  # A fallback has no scores to hold to it.
            rows = [each for each in rows if each.score is None or each.score >= self._min_score]
        model_info = scored.served or self.reranker
        return RerankOutcome(
            rows=rows[: self._top_n],
            model=model_info.model,
            model_revision=model_info.model_revision,
            status=order.status(rows_left_out=len(kept) < len(released)),
            degraded_reason=order.degraded_reason,
            n_released=len(released),
            kept={each.candidate.key for each in kept},
            is_external=bool(scored.served and scored.served.external),
        )


def rerank(
    host: Host,
    collection: object,
    source_name: object,
    query: object,
    key_texts: list[Any] | None,
    filter_json: str | None,
    options: RerankArguments,
) -> RerankOutcome:
    """Each row's `candidate.position` is where its key stands in `key_texts`, from 1."""
    call = RerankCall(host, query, options)
    deadline = time.monotonic() + call.seconds
    binding = Binding(host, collections.get(host, collection), source_name)
    reader = make_reader(binding, filter_json, deadline)
    positions = values.first_positions(key_texts, "keys")
    call.admit(len(positions))
    candidates = [
        Candidate.at(position, key)
        for text, position in positions.items()
        if (key := keys.from_text(text, len(binding.key.names), f"keys[{position}]"))
    ]
    row_keys = [each.key for each in candidates]
    binding.key.check(host.session, row_keys, lambda index: f"keys[{candidates[index].position}]")
    return call.rank_rows(reader, release(reader, candidates), deadline)


def rerank_texts(
    host: Host, query: object, documents: list[Any] | None, options: RerankArguments
) -> RerankOutcome:
    """Each row's `candidate.position` is where its text stands in `documents`, from 1."""
    call = RerankCall(host, query, options)
    documents = values.flat(documents, "documents")
    call.admit(len(documents))
    texts = [
        Released(Candidate.at(position, ()), position, 1, b"", text or "", False)
        for position, text in enumerate(documents, 1)
    ]
    return call.rank_texts([each.truncate(limits.TEXT_BYTES) for each in texts])
