"""Prepare, score and finalize in one call. The database makes every decision."""

import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, TypedDict, Unpack

import msgspec

from pgcontext_engine import limits
from pgcontext_engine.session import Statement
from pgcontext_engine.workers import admission, frames
from pgcontext_engine.workers.frames import Asked, Greeting, ServedModel, WorkerFailure
from pgcontext_worker import frames as worker_frames
from pgcontext_worker.frames import Envelope

from .arguments import FailurePolicy, as_json, check_options
from .database.session import ClientSession
from .database.statements import bound, fetch, fetch_async
from .errors import InvalidArgument, LimitExceeded, WorkerError, translated
from .links import Conversation
from .results import Reranked
from .worker import Worker

PREPARE = """
    SELECT pgcontext.prepare_semantic_rerank($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)::pg_catalog.text"""
ALLOWS_EXTERNAL = """
    SELECT allow_external FROM pgcontext.sources
    WHERE collection OPERATOR(pg_catalog.=) $1 AND source_name OPERATOR(pg_catalog.=) $2"""
FINALIZE = "SELECT pgcontext.finalize_semantic_rerank($1, $2, $3)::pg_catalog.text"


class Options(TypedDict, total=False):
    """As for prepare_semantic_rerank. `timeout` is in seconds: 10 by default, 60 at most."""

    filter: Mapping[str, Any] | None
    failure_policy: FailurePolicy
    allow_partial: bool
    timeout: float


def rerank(
    connection: Any,
    worker: Worker,
    collection: str,
    source: str,
    query: str,
    candidates: Iterable[Any] | None,
    **options: Unpack[Options],
) -> Reranked:
    """Rerank rows, named by their keys or by candidate objects."""
    session = ClientSession.on(connection)
    call = _Call(worker, collection, source, query, candidates, options)
    with closing(Conversation(worker, call.timeout)) as talk:
        model = call.choose_model(talk.wait(talk.link.greet()))
        envelope = fetch(session, call.prepare(model))
        if envelope is None:
            return Reranked()
        if model and model.external:
            _require_egress(model, fetch(session, call.allows_external))
        sent = _admit(model, envelope)
        line = talk.wait(talk.link.ask(envelope.encode())) if model else None
    return msgspec.json.decode(fetch(session, _finalize(talk, sent, line)), type=Reranked)


async def rerank_async(
    connection: Any,
    worker: Worker,
    collection: str,
    source: str,
    query: str,
    candidates: Iterable[Any] | None,
    **options: Unpack[Options],
) -> Reranked:
    """As `rerank`. Cancelling the task also cancels the worker's scoring."""
    call = _Call(worker, collection, source, query, candidates, options)
    with closing(Conversation(worker, call.timeout)) as talk:
        model = call.choose_model(await talk.wait_async(talk.link.greet()))
        envelope = await fetch_async(connection, call.prepare(model))
        if envelope is None:
            return Reranked()
        if model and model.external:
            _require_egress(model, await fetch_async(connection, call.allows_external))
        sent = _admit(model, envelope)
        line = await talk.wait_async(talk.link.ask(envelope.encode())) if model else None
    result = await fetch_async(connection, _finalize(talk, sent, line))
    return msgspec.json.decode(result, type=Reranked)


class _Call:
    def __init__(
        self,
        worker: Worker,
        collection: str,
        source: str,
        query: str,
        candidates: Iterable[Any] | None,
        options: Options,
    ) -> None:
        check_options(options, Options.__optional_keys__)
        if isinstance(candidates, str | bytes):
            raise TypeError("candidates must be a list of keys, not one string")
        self._worker = worker
        self.timeout = options.get("timeout", 10)
        if not 0 < self.timeout * 1000 <= limits.WAIT_MILLIS:
            raise InvalidArgument("timeout must be above 0 and at most 60 seconds")
        listed = as_json([] if candidates is None else list(candidates), "candidates")
        self._subject = collection, source, query, listed
        self._terms = (
            math.ceil(self.timeout * 1000),
            options.get("failure_policy", "require_reranker"),
            as_json(options.get("filter"), "filter"),
            options.get("allow_partial", False),
        )
        self.allows_external = bound(ALLOWS_EXTERNAL, collection, source)

    def choose_model(self, greeting: Greeting | None) -> ServedModel | None:
        if greeting is None:
            return None
        matches = greeting.matching("reranker", self._worker.model, self._worker.model_revision)
        if len(matches) != 1:
            raise WorkerError(f"{len(matches)} of the worker's models match; name exactly one")
        return matches[0]

    def prepare(self, model: ServedModel | None) -> Statement:
        """With no worker there is still a request, because a fallback is rechecked too."""
        named = model or self._worker
        identity = named.model or "unknown", named.model_revision or 1
        return bound(PREPARE, *self._subject, *identity, *self._terms)


def _require_egress(model: ServedModel, source_allows: bool | None) -> None:
    """The application chose the worker, which is the other consent."""
    with translated():
        admission.require_egress(
            "reranker", model.model, source_allows=bool(source_allows), role_is_listed=True
        )


def _admit(model: ServedModel | None, line: str) -> Envelope:
    """Past the model's limits the worker would only hang up, which looks like a crash."""
    envelope, content_bytes = worker_frames.parse(line.encode())
    if model and (
        len(envelope.candidates) > model.max_candidates or content_bytes > model.max_request_bytes
    ):
        raise LimitExceeded(
            f"the model takes at most {model.max_candidates} candidates and {model.max_request_bytes} bytes"
        )
    return envelope


def _finalize(talk: Conversation, sent: Envelope, line: bytes | None) -> Statement:
    asked = Asked(sent.request_id, sent.model, sent.model_revision, sent.occurrence_ids)
    with translated():
        answer = talk.failure if line is None else frames.read_answer(line, asked)
    if isinstance(answer, WorkerFailure):
        return bound(FINALIZE, sent.request_id, None, answer.reason)
    return bound(FINALIZE, sent.request_id, worker_frames.response(sent, answer).decode(), None)
