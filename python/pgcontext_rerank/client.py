"""Prepare, score and finalize in one call. The database makes every decision."""

import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, Literal, TypedDict, Unpack

import msgspec
import psycopg

from pgcontext_engine import limits
from pgcontext_engine.workers import admission, frames
from pgcontext_engine.workers.frames import Answer, Asked, Greeting, ServedModel
from pgcontext_worker import frames as worker_frames

from .errors import InvalidArgument, LimitExceeded, WorkerError, translated
from .links import Conversation
from .results import Reranked
from .statements import Statement, as_json, check_options, fetch, fetch_async
from .worker import Worker

PREPARE = """
    SELECT pgcontext.prepare_semantic_rerank(
        %(collection)s, %(source)s, %(query)s, %(candidates)s, %(model)s, %(model_revision)s,
        %(ttl_millis)s, %(failure_policy)s, %(filter)s, %(allow_partial)s)::pg_catalog.text"""
ALLOWS_EXTERNAL = """
    SELECT allow_external FROM pgcontext.sources
    WHERE collection OPERATOR(pg_catalog.=) %(collection)s
      AND source_name OPERATOR(pg_catalog.=) %(source)s"""
FINALIZE = """
    SELECT pgcontext.finalize_semantic_rerank(%(request_id)s, %(response)s, %(reason)s)::pg_catalog.text"""


class Options(TypedDict, total=False):
    """As for prepare_semantic_rerank. `timeout` is in seconds: 10 by default, 60 at most."""

    filter: Mapping[str, Any] | None
    failure_policy: Literal["require_reranker", "allow_fused_fallback"]
    allow_partial: bool
    timeout: float


def rerank(
    connection: psycopg.Connection[Any],
    worker: Worker,
    collection: str,
    source: str,
    query: str,
    candidates: Iterable[Any] | None,
    **options: Unpack[Options],
) -> Reranked:
    """Rerank rows, named by their keys or by candidate objects."""
    call = _Call(worker, collection, source, query, candidates, options)
    with closing(Conversation(worker, call.timeout)) as talk:
        model = call.choose_model(talk.wait(talk.link.greet()))
        envelope = fetch(connection, call.prepare(model))
        if envelope is None:
            return Reranked()
        if model and model.external:
            _require_egress(model, fetch(connection, (ALLOWS_EXTERNAL, call.arguments)))
        asked = _admit(model, envelope)
        line = talk.wait(talk.link.ask(envelope.encode())) if model else None
    return msgspec.json.decode(fetch(connection, _finalize(talk, asked, line)), type=Reranked)


async def rerank_async(
    connection: psycopg.AsyncConnection[Any],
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
            _require_egress(model, await fetch_async(connection, (ALLOWS_EXTERNAL, call.arguments)))
        asked = _admit(model, envelope)
        line = await talk.wait_async(talk.link.ask(envelope.encode())) if model else None
    result = await fetch_async(connection, _finalize(talk, asked, line))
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
        self.arguments = {
            "collection": collection,
            "source": source,
            "query": query,
            "candidates": as_json([] if candidates is None else list(candidates), "candidates"),
            "ttl_millis": math.ceil(self.timeout * 1000),
            "failure_policy": options.get("failure_policy", "require_reranker"),
            "filter": as_json(options.get("filter"), "filter"),
            "allow_partial": options.get("allow_partial", False),
        }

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
        identity = {"model": named.model or "unknown", "model_revision": named.model_revision or 1}
        return PREPARE, self.arguments | identity


def _require_egress(model: ServedModel, source_allows: bool | None) -> None:
    """The application chose the worker, which is the other consent."""
    with translated():
        admission.require_egress(
            "reranker", model.model, source_allows=bool(source_allows), role_is_listed=True
        )


def _admit(model: ServedModel | None, line: str) -> Asked:
    """Past the model's limits the worker would only hang up, which looks like a crash."""
    envelope, content_bytes = worker_frames.parse(line.encode())
    occurrence_ids = [each.occurrence_id for each in envelope.candidates]
    if model and (
        len(occurrence_ids) > model.max_candidates or content_bytes > model.max_request_bytes
    ):
        raise LimitExceeded(
            f"the model takes at most {model.max_candidates} candidates and {model.max_request_bytes} bytes"
        )
    return Asked(envelope.request_id, envelope.model, envelope.model_revision, occurrence_ids)


def _finalize(talk: Conversation, asked: Asked, line: bytes | None) -> Statement:
    with translated():
        answer = talk.failure if line is None else frames.read_answer(line, asked)
    response = None if answer.failure else as_json(_response(asked, answer), "response")
    return FINALIZE, {
        "request_id": asked.request_id,
        "response": response,
        "reason": answer.failure,
    }


def _response(asked: Asked, answer: Answer) -> dict[str, object]:
    return {
        "version": 3,
        "request_id": asked.request_id,
        "model": asked.model,
        "model_revision": asked.model_revision,
        "scores": [{"occurrence_id": key, "score": each} for key, each in answer.scores.items()],
    }
