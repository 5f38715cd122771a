"""Reranking in one call: release the rows' text, have it scored, and recheck the rows."""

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
from ..workers import admission, dispatch, frames
from ..workers.connection import NonBlocking
from ..workers.frames import ServedModel, WorkerFailure
from . import ordering
from .candidates import Candidate
from .envelope import Envelope
from .recheck import Recheck
from .release import Released, release


class RerankArguments(NamedTuple):
    """The arguments that all single-call rerank functions share, not yet validated."""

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
    kept_keys: set[Key]
    is_external: bool


class Scored(NamedTuple):
    #: The rows that were sent, with their texts as truncated for the request.
    sent: list[Released]
    answer: frames.WorkerAnswer
    #: None if no worker answered.
    served: ServedModel | None = None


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
        """Check the caller's role and the number of candidates, before any row is read."""
        reranker = self.reranker
        admission.require_allowed_role(reranker)
        admission.check_candidate_limit(candidates, reranker.max_candidates, reranker.title)

    def rank_rows(
        self, reader: RowReader, released: list[Released], deadline: float, n_optional: int = 0
    ) -> RerankOutcome:
        """Score and recheck rows. The last `n_optional` are dropped if they exceed the model's limit."""

        def recheck(rows: list[Released]) -> list[Released]:
            return Recheck(reader, rows).kept

        allow_external = reader.binding.source.allow_external
        return self.rank(released, recheck, allow_external, deadline, n_optional)

    def rank(
        self,
        released: list[Released],
        recheck: Callable[[list[Released]], list[Released]],
        allow_external: bool,
        deadline: float,
        n_optional: int = 0,
    ) -> RerankOutcome:
        """Score the texts. `recheck` returns those that may still be sent or returned."""

        def exchange(worker: dispatch.ReadyWorker) -> NonBlocking[Scored | WorkerFailure]:
            fitting = released[: max(worker.served.max_candidates, len(released) - n_optional)]
            return self._score(worker, recheck(fitting) if worker.needs_recheck else fitting)

        scored = Scored([], {})
        if released:
            result = dispatch.send(
                self._host,
                self.reranker,
                exchange,
                allow_external=allow_external,
                deadline=deadline,
            )
            scored = Scored(released, result) if isinstance(result, WorkerFailure) else result
        order = ordering.order(scored.sent, scored.answer, fallback=self._fallback)
        rows = kept = recheck(order.rows)
        if self._min_score is not None:  # It does not apply to a fallback, which has no scores.
            rows = [each for each in rows if each.score is None or each.score >= self._min_score]
        model_info = scored.served or self.reranker
        return RerankOutcome(
            rows=rows[: self._top_n],
            model=model_info.model,
            model_revision=model_info.model_revision,
            status=order.status(rows_left_out=len(kept) < len(released)),
            degraded_reason=order.degraded_reason,
            n_released=len(released),
            kept_keys={each.candidate.key for each in kept},
            is_external=bool(scored.served and scored.served.external),
        )

    def _score(
        self, worker: dispatch.ReadyWorker, rows: list[Released]
    ) -> NonBlocking[Scored | WorkerFailure]:
        if not rows:
            return Scored([], {})
        host, served = self._host, worker.served
        admission.check_candidate_limit(len(rows), served.max_candidates, "the model's manifest")
        envelope = Envelope(host.request_id, served.model, served.model_revision, self._query, rows)
        envelope, line = envelope.truncate_to_fit(
            host.session, worker.expires_at_micros, served.max_request_bytes
        )
        reply = yield from worker.connection.round_trip(line)
        answer = frames.read_answer(reply, envelope.expected)
        if isinstance(answer, WorkerFailure):
            return answer
        return Scored(envelope.released, answer, served)


def rerank(
    host: Host,
    collection: object,
    source_name: object,
    query: object,
    key_texts: list[Any] | None,
    filter_json: str | None,
    options: RerankArguments,
) -> RerankOutcome:
    """Rerank rows by key. Each `candidate.position` is a position in `key_texts`, from 1."""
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
    """Rerank the caller's texts. Each `candidate.position` is a position in `documents`, from 1."""
    call = RerankCall(host, query, options)
    documents = values.flat(documents, "documents")
    call.admit(len(documents))
    texts = [
        Released(Candidate.at(position, ()), position, 1, b"", text or "", False)
        for position, text in enumerate(documents, 1)
    ]
    texts = [each.truncate(limits.TEXT_BYTES) for each in texts]
    # The caller supplied these texts, so only the reranker's allowed_roles apply.
    return call.rank(texts, list, allow_external=True, deadline=time.monotonic() + call.seconds)
