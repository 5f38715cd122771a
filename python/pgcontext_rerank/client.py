"""Prepare, score and finalize in one call. The database makes every decision."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

import msgspec
import psycopg

from pgcontext_worker import frames

from . import lines
from .errors import InvalidArgument, LimitExceeded, PermissionDenied
from .links import AsyncLink, BlockingLink, Link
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
FINALIZE_FAILURE = """
    SELECT pgcontext.finalize_semantic_rerank(%(request_id)s, NULL, %(reason)s)::pg_catalog.text"""


class Options(TypedDict, total=False):
    """As for prepare_semantic_rerank. `timeout` is in seconds: 10 by default, 60 at most."""

    filter: Mapping[str, Any] | None
    failure_policy: Literal["require_reranker", "allow_fused_fallback"]
    allow_partial: bool
    timeout: float


class _Envelope(msgspec.Struct):
    request_id: int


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
    call = _Call(collection, source, query, candidates, options)
    link = BlockingLink(worker, call.timeout)
    with link.greeted():
        envelope = fetch(connection, call.prepare(link))
        if envelope is None:
            return Reranked()
        if link.model and link.model.external:
            _require_egress(fetch(connection, (ALLOWS_EXTERNAL, call.arguments)))
        link.ask(_within_limits(link, envelope))
    return msgspec.json.decode(fetch(connection, _finalize(link, envelope)), type=Reranked)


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
    call = _Call(collection, source, query, candidates, options)
    link = AsyncLink(worker, call.timeout)
    async with link.greeted():
        envelope = await fetch_async(connection, call.prepare(link))
        if envelope is None:
            return Reranked()
        if link.model and link.model.external:
            _require_egress(await fetch_async(connection, (ALLOWS_EXTERNAL, call.arguments)))
        await link.ask(_within_limits(link, envelope))
    return msgspec.json.decode(
        await fetch_async(connection, _finalize(link, envelope)), type=Reranked
    )


class _Call:
    def __init__(
        self,
        collection: str,
        source: str,
        query: str,
        candidates: Iterable[Any] | None,
        options: Options,
    ) -> None:
        check_options(options, Options.__optional_keys__)
        if isinstance(candidates, str | bytes):
            raise TypeError("candidates must be a list of keys, not one string")
        self.timeout = options.get("timeout", 10)
        if not 0 < self.timeout <= 60:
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

    def prepare(self, link: Link) -> Statement:
        """With no worker there is still a request, because a fallback is rechecked too."""
        named = link.model or link.worker
        identity = {"model": named.model or "unknown", "model_revision": named.model_revision or 1}
        return PREPARE, self.arguments | identity


def _require_egress(allowed: bool | None) -> None:
    if not allowed:
        raise PermissionDenied(
            "the model is external, and the source does not allow that",
            "The table's owner can register the source with allow_external => true.",
        )


def _within_limits(link: Link, envelope: str) -> bytes:
    """The worker would only hang up, which looks like a crash."""
    line = envelope.encode()
    if model := link.model:
        parsed, content_bytes = frames.parse(line)
        if len(parsed.candidates) > model.max_candidates or content_bytes > model.max_request_bytes:
            raise LimitExceeded(
                f"the model takes at most {model.max_candidates} candidates and {model.max_request_bytes} bytes"
            )
    return line


def _finalize(link: Link, envelope: str) -> Statement:
    request_id = msgspec.json.decode(envelope, type=_Envelope).request_id
    if link.failure:
        return FINALIZE_FAILURE, {"request_id": request_id, "reason": link.failure}
    return lines.finalize_line(link.answer, request_id)
