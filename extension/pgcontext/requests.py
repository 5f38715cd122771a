"""Detached reranking: prepare and finalize, with the state between them in one row."""

from __future__ import annotations

import hashlib
import os

from . import answers, candidates, catalog, core, db, gate, limits, values, wire
from .binding import Binding, changed, rebind
from .candidates import Candidate
from .errors import invalid, not_found
from .hints import Callable, Record
from .rows import Reader

GRACE = "interval '5 minutes'"

# SKIP LOCKED can raise a serialization failure at stricter levels, so they do not sweep.
STORE = f"""
    WITH swept AS (
        DELETE FROM pgcontext._requests WHERE id = ANY (ARRAY(
            SELECT id FROM pgcontext._requests
            WHERE expires_at < statement_timestamp() - {GRACE}
              AND current_setting('transaction_isolation') = 'read committed'
            ORDER BY expires_at LIMIT 16 FOR UPDATE SKIP LOCKED)))
    INSERT INTO pgcontext._requests (id, owner, expires_at, state_key, sealed_state)
    VALUES ($1, $2, clock_timestamp() + $3 * interval '1 millisecond', $4, $5)
    RETURNING (extract(epoch FROM expires_at) * 1000000)::bigint AS expires_at_micros"""
# An open request that is due for sweeping counts as gone, or claiming it could wait.
LOAD = f"""
    SELECT state_key, sealed_state, answer_digest,
           coalesce(was_late, clock_timestamp() > expires_at) AS late
    FROM pgcontext._requests
    WHERE id = $1 AND owner = $2
      AND (answer_digest IS NOT NULL OR expires_at > clock_timestamp() - {GRACE})"""
CLAIM = """
    UPDATE pgcontext._requests SET answer_digest = $2, was_late = $3
    WHERE id = $1 AND answer_digest IS NULL RETURNING id"""
CLEAN = """
    DELETE FROM pgcontext._requests WHERE id = ANY (ARRAY(
        SELECT id FROM pgcontext._requests
        WHERE (owner = $1 OR $2) AND (answer_digest IS NOT NULL OR expires_at < clock_timestamp())
        ORDER BY expires_at LIMIT $3 FOR UPDATE SKIP LOCKED))
    RETURNING id"""


def prepare(
    collection: str | None,
    source_name: str | None,
    query: str | None,
    candidates_json: str | None,
    model: str | None,
    model_revision: int | None,
    ttl_millis: int | None,
    failure_policy: str | None,
    filter_json: str | None,
    allow_partial: bool | None,
) -> str | None:
    db.require_execute("prepare_semantic_rerank")
    query = values.words(query, "query", limits.QUERY_BYTES)
    model = values.name(model, "model")
    model_revision = values.integer(model_revision, "model_revision")
    values.integer(ttl_millis, "ttl_millis", 1, limits.WAIT_MILLIS)
    fallback = answers.allows_fallback(failure_policy)
    values.boolean(allow_partial, "allow_partial")
    document = values.parse(candidates_json, "candidates", limits.LARGE_JSON)
    binding = Binding(catalog.collection(collection), source_name)
    asked = candidates.parse(document, binding.key_type.is_integer)
    reader = _reader(binding, filter_json, asked)
    if not asked:
        return None
    binding.key_type.check([each.key for each in asked], lambda i: f"the key of candidates[{i}]")
    released = core.release(reader, asked, strict=True)

    envelope = wire.Envelope(wire.new_request_id(), model, model_revision, query, released)
    state = {
        "collection": collection,
        "source": source_name,
        "filter": filter_json,
        "filter_keys": list(binding.filters),
        "bindings": wire.sha256(binding.frozen()).hex(),
        "model": model,
        "model_revision": model_revision,
        "fallback": fallback,
        "allow_partial": allow_partial,
        "candidates": [each.freeze() for each in released],
    }
    key = os.urandom(32)
    row = (
        envelope.request_id,
        db.current_role(),
        ttl_millis,
        key,
        _toggle_seal(values.dumps(state).encode(), key),
    )
    # A line that is too large raises, which takes the stored row with it.
    return envelope.checked_line(
        gate.run(STORE, "int8 oid int4 bytea bytea", *row)[0]["expires_at_micros"]
    )


def finalize(request_id: int | None, response: str | None, failure_reason: str | None) -> str:
    db.require_execute("finalize_semantic_rerank")
    request_id = values.integer(request_id, "request_id", -limits.INT64 - 1)
    if (response is None) == (failure_reason is None):
        raise invalid("give exactly one of response and failure_reason", "Leave the other NULL.")
    if response is None:
        return _finalize(request_id, lambda _: answers.from_reason(failure_reason))
    document = answers.parse_line(response, "response")
    return _finalize(request_id, lambda asked: answers.from_response(document, asked))


def finalize_line(line: str | None) -> str:
    db.require_execute("finalize_worker_line")
    document = answers.parse_line(line, "line")
    if not isinstance(document, dict):
        raise invalid("line must be a JSON object", "Pass one line of the worker's output.")
    request_id = values.integer(document.get("request_id"), "line.request_id")
    return _finalize(request_id, lambda asked: answers.from_line(document, asked))


def cleanup(max_requests: int | None) -> int:
    values.integer(max_requests, "max_requests", 1, limits.CLEANUP_BATCH)
    return len(gate.run(CLEAN, "oid bool int4", db.current_role(), db.is_superuser(), max_requests))


def _finalize(request_id: int, validate: Callable[[wire.Envelope], answers.Answer]) -> str:
    stored = _load(request_id)
    state = values.loads(_toggle_seal(stored["sealed_state"], stored["state_key"]))
    released = [Candidate.thaw(frozen) for frozen in state["candidates"]]
    answer = validate(
        wire.Envelope(request_id, state["model"], state["model_revision"], "", released)
    )
    ranking = answers.Ranking(
        released,
        answer,
        late=_claim(request_id, stored, answer),
        fallback=state["fallback"],
        allow_partial=state["allow_partial"],
    )

    binding = rebind(catalog.find(state["collection"]), state["source"], state["filter_keys"])
    if wire.sha256(binding.frozen()).hex() != state["bindings"]:
        raise changed()
    recheck = core.Recheck(_reader(binding, state["filter"], released), ranking.order)
    if not state["allow_partial"]:
        recheck.require_visible()
    recheck.require_unedited()

    return values.dumps(
        {
            "request_id": request_id,
            "status": ranking.status(bool(recheck.hidden)),
            "completion": "partial" if ranking.is_partial or recheck.hidden else "complete",
            "degraded_reason": ranking.degraded_reason,
            "model": state["model"],
            "model_revision": state["model_revision"],
            "source_registration_revision": binding.source["revision"],
            "results": [
                {
                    "occurrence_id": each.occurrence_id,
                    "point_id": each.point_id,
                    "source_key": each.key,
                    "score": ranking.scores.get(each.occurrence_id, each.fused_score),
                    "fused_rank": each.fused_rank,
                    "fused_score": each.fused_score,
                    "source_version": each.version,
                    "contributions": each.contributions,
                    "metadata": each.metadata,
                }
                for each in recheck.kept
            ],
        }
    )


def _toggle_seal(content: bytes, key: bytes) -> bytes:
    """Seal or unseal, with SHAKE-256 as a stream cipher. Each key is used once."""
    stream = hashlib.shake_256(key).digest(len(content))
    mixed = int.from_bytes(content, "little") ^ int.from_bytes(stream, "little")
    return mixed.to_bytes(len(content), "little")


def _load(request_id: int) -> Record:
    rows = gate.run(LOAD, "int8 oid", request_id, db.current_role())
    if not rows:
        raise not_found(
            "request_id names no request of this role",
            "Finalize as the role that prepared, after its commit and before cleanup.",
        )
    return rows[0]


def _claim(request_id: int, stored: Record, answer: answers.Answer) -> bool:
    """Make this the request's one answer, or find that it is. Says whether it came late."""
    digest = wire.sha256(repr((answer.failure, sorted(answer.scores.items()))))
    if stored["answer_digest"] is None:
        if gate.run(CLAIM, "int8 bytea bool", request_id, digest, stored["late"]):
            return bool(stored["late"])
        stored = _load(request_id)  # Another session got there first.
    if stored["answer_digest"] != digest:
        raise invalid("the request was finalized with a different answer", "Prepare a new request.")
    return bool(stored["late"])


def _reader(binding: Binding, filter_json: str | None, named: list[Candidate]) -> Reader:
    metadata: Record = {}
    for each in named:
        for index, pair in enumerate(each.metadata):
            if pair["key"] not in metadata:
                metadata[pair["key"]] = f"candidates[{each.position - 1}].metadata[{index}].key"
    return Reader(binding, filter_json, metadata)
