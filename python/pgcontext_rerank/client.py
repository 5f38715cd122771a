"""The client's functions for the extension: `retrieve` and `rerank`."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import msgspec

from pgcontext_engine import limits
from pgcontext_engine.workers import admission, failover, frames
from pgcontext_engine.workers.connection import NonBlocking
from pgcontext_engine.workers.failover import Attempt
from pgcontext_engine.workers.frames import Greeting, ServedModel, WorkerAnswer, WorkerFailure
from pgcontext_worker import frames as worker_frames
from pgcontext_worker.frames import Envelope

from .arguments import FailurePolicy, as_json, check_options, request
from .backends.extension import ExtensionBackend, execute
from .database import threads
from .database.session import ClientSession
from .errors import InvalidArgument, LimitExceeded, WorkerError, translated
from .results import Reranked, Retrieved, decode
from .worker import Worker

PREPARE = """
    SELECT pgcontext.prepare_semantic_rerank($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)::pg_catalog.text"""
ALLOWS_EXTERNAL = """
    SELECT allow_external FROM pgcontext.sources
    WHERE collection OPERATOR(pg_catalog.=) $1 AND source_name OPERATOR(pg_catalog.=) $2"""
FINALIZE = "SELECT pgcontext.finalize_semantic_rerank($1, $2, $3)::pg_catalog.text"


class RetrieveOptions(TypedDict, total=False):
    """The named arguments of pgcontext.retrieve(), and `skip`. None leaves one at its default."""

    max_rows: int | None
    filter: Mapping[str, Any] | None
    skip: int | None
    timeout_millis: int | None
    revision: int | None
    rerank: bool | None
    rerank_depth: int | None
    require_row_security: bool | None


def retrieve(
    connection: Any,
    name: str,
    args: Mapping[str, Any] | None = None,
    **options: Unpack[RetrieveOptions],
) -> Retrieved:
    """Run a registered retriever as the connection's role."""
    check_options(options, RetrieveOptions.__optional_keys__)
    call = request(name, args, **options)
    return decode(ExtensionBackend().retrieve(ClientSession.on(connection), call), Retrieved)


async def retrieve_async(
    connection: Any,
    name: str,
    args: Mapping[str, Any] | None = None,
    **options: Unpack[RetrieveOptions],
) -> Retrieved:
    """Run `retrieve` asynchronously. Cancelling the task cancels the query."""
    check_options(options, RetrieveOptions.__optional_keys__)
    call = request(name, args, **options)
    return decode(await threads.run(connection, None, ExtensionBackend().retrieve, call), Retrieved)


class RerankOptions(TypedDict, total=False):
    """Options of prepare_semantic_rerank. `timeout` is in seconds: 10 by default, 60 at most."""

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
    **options: Unpack[RerankOptions],
) -> Reranked:
    """Rerank rows, given as keys or candidate objects: prepare, score and finalize in one call."""
    call = _TwoPhaseRerank(worker, collection, source, query, candidates, options)
    return call.run(ClientSession.on(connection))


async def rerank_async(
    connection: Any,
    worker: Worker,
    collection: str,
    source: str,
    query: str,
    candidates: Iterable[Any] | None,
    **options: Unpack[RerankOptions],
) -> Reranked:
    """Run `rerank` asynchronously. Cancelling the task also cancels the worker's scoring."""
    call = _TwoPhaseRerank(worker, collection, source, query, candidates, options)
    return await threads.run(connection, None, call.run)


@dataclass
class _TwoPhaseRerank:
    worker: Worker
    collection: str
    source: str
    query: str
    candidates: Iterable[Any] | None
    options: RerankOptions

    def __post_init__(self) -> None:
        candidates, options = self.candidates, self.options
        check_options(options, RerankOptions.__optional_keys__)
        if isinstance(candidates, str | bytes):
            raise TypeError("candidates must be a list of keys, not one string")
        self._timeout = options.get("timeout", 10)
        if not 0 < self._timeout * 1000 <= limits.WAIT_MILLIS:
            raise InvalidArgument("timeout must be above 0 and at most 60 seconds")
        listed = as_json([] if candidates is None else list(candidates), "candidates")
        self._inputs = self.collection, self.source, self.query, listed
        self._settings = (
            math.ceil(self._timeout * 1000),
            options.get("failure_policy", "require_reranker"),
            as_json(options.get("filter"), "filter"),
            options.get("allow_partial", False),
        )
        self._envelope: Envelope | None = None

    def run(self, session: ClientSession) -> Reranked:
        def on_greeting(
            attempt: Attempt[WorkerAnswer], greeting: Greeting
        ) -> NonBlocking[WorkerAnswer]:
            model = self._choose_model(greeting)
            line = self._prepare(session, model)
            if not (line and (sent := self._envelope)):
                return {}
            expected = frames.ExpectedResponse(
                sent.request_id, sent.model, sent.model_revision, sent.occurrence_ids
            )
            return frames.read_answer((yield from attempt.connection.round_trip(line)), expected)

        worker, deadline = self.worker, time.monotonic() + self._timeout
        with translated():
            attempts = failover.try_addresses(
                session, [worker.address], worker.tls, deadline, on_greeting
            )
        if not any(each.connection.greeting for each in attempts):
            self._prepare(session, None)  # Even a fallback is rechecked, so it needs a request.
        if self._envelope is None:
            return Reranked()
        answer = failover.outcome(attempts)
        if isinstance(answer, WorkerFailure):
            response, failure = None, answer.reason
        else:
            response, failure = worker_frames.response(self._envelope, answer).decode(), None
        result = execute(session, FINALIZE, self._envelope.request_id, response, failure)
        return msgspec.json.decode(result, type=Reranked)

    def _choose_model(self, greeting: Greeting) -> ServedModel:
        matches = greeting.matching("reranker", self.worker.model, self.worker.model_revision)
        if len(matches) != 1:
            raise WorkerError(f"{len(matches)} of the worker's models match; name exactly one")
        return matches[0]

    def _prepare(self, session: ClientSession, model: ServedModel | None) -> bytes | None:
        """Return the request to send to the worker, or None if there are no candidates."""
        named = model or self.worker
        identity = named.model or "unknown", named.model_revision or 1
        text: str | None = execute(session, PREPARE, *self._inputs, *identity, *self._settings)
        if text is None:
            return None
        if model and model.external:
            allows = bool(execute(session, ALLOWS_EXTERNAL, self.collection, self.source))
            # The application chose this worker itself, so no allowed_roles list applies.
            admission.require_egress(
                "reranker", model.model, source_allows=allows, role_is_allowed=True
            )
        self._envelope, n_bytes = worker_frames.parse(text.encode())
        # The worker drops the connection on an oversized request, which would look like a crash.
        if model and (
            len(self._envelope.candidates) > model.max_candidates
            or n_bytes > model.max_request_bytes
        ):
            raise LimitExceeded(
                f"the model takes at most {model.max_candidates} candidates and {model.max_request_bytes} bytes"
            )
        return text.encode()
