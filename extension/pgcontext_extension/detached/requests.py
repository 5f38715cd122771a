"""Storing a request between prepare and finalize. Neither its texts nor its query are stored."""

import hashlib
import json
from typing import NamedTuple

from pgcontext_engine import limits, values
from pgcontext_engine.errors import invalid, not_found
from pgcontext_engine.host import Host
from pgcontext_engine.ranking.candidates import Candidate, Contribution
from pgcontext_engine.ranking.release import Released
from pgcontext_engine.sources.filters import TimeLiterals
from pgcontext_engine.workers.frames import WorkerAnswer, WorkerFailure

from .. import gate, roles

GRACE = "interval '5 minutes'"
# pg_read_all_data can read TOAST tables, which no policy covers. Parts this short never go there.
PART_BYTES = 4000

DELETE = """
    deleted AS (DELETE FROM pgcontext._requests WHERE id = ANY (ARRAY({})) RETURNING id),
    deleted_parts AS (DELETE FROM pgcontext._request_parts WHERE request_id = ANY (ARRAY(TABLE deleted)))"""
# SKIP LOCKED can raise a serialization failure at stricter isolation levels, so those skip cleanup.
EXPIRED = f"""
    SELECT id FROM pgcontext._requests
    WHERE expires_at < statement_timestamp() - {GRACE}
      AND current_setting('transaction_isolation') = 'read committed'
    ORDER BY expires_at LIMIT 16 FOR UPDATE SKIP LOCKED"""
FINISHED = """
    SELECT id FROM pgcontext._requests
    WHERE (owner = $1 OR $2) AND (answer_digest IS NOT NULL OR expires_at < clock_timestamp())
    ORDER BY expires_at LIMIT $3 FOR UPDATE SKIP LOCKED"""
STORE = f"""
    WITH {DELETE.format(EXPIRED)},
    parts AS (
        INSERT INTO pgcontext._request_parts
        SELECT $1, n, content FROM unnest($4) WITH ORDINALITY given (content, n))
    INSERT INTO pgcontext._requests (id, owner, expires_at, installation)
    SELECT $1, $2, clock_timestamp() + $3 * interval '1 millisecond', marker FROM pgcontext._installation
    RETURNING (extract(epoch FROM expires_at) * 1000000)::bigint AS expires_at_micros"""
CLEAN = f"WITH {DELETE.format(FINISHED)} SELECT count(*) FROM deleted"
# A request past its grace period counts as deleted. So does one that logical replication copied
# here, since its owner's OID belongs to another cluster.
LOAD = f"""
    SELECT answer_digest, coalesce(was_late, clock_timestamp() > expires_at) AS is_late,
           (SELECT string_agg(content, '' ORDER BY n) FROM pgcontext._request_parts
            WHERE request_id = $1) AS state
    FROM pgcontext._requests
    WHERE id = $1 AND owner = $2 AND expires_at > clock_timestamp() - {GRACE}
      AND installation = (SELECT marker FROM pgcontext._installation)"""
CLAIM = """
    UPDATE pgcontext._requests SET answer_digest = $2, was_late = $3
    WHERE id = $1 AND answer_digest IS NULL RETURNING id"""


class RequestSettings(NamedTuple):
    """The arguments that a request was prepared with. They are stored by position."""

    collection: str
    source_name: str
    filter_json: str | None
    time_literals: TimeLiterals
    filter_keys: list[str]
    binding_fingerprint: str
    model: str
    model_revision: int
    fallback: bool
    allow_partial: bool
    ttl_millis: int


class StoredRequest(NamedTuple):
    id: int
    settings: RequestSettings
    released: list[Released]
    answer_digest: bytes | None
    is_late: bool


def store(host: Host, request_id: int, settings: RequestSettings, released: list[Released]) -> int:
    """Store a request, and return its expiry in microseconds since the epoch."""
    rows = [(*each.candidate, each.point_id, each.version, each.digest.hex()) for each in released]
    state = values.dumps([settings, rows]).encode()
    parts = [state[start : start + PART_BYTES] for start in range(0, len(state), PART_BYTES)]
    owner, ttl = roles.current(host), settings.ttl_millis
    (row,) = gate.run(host, STORE, "int8 oid int4 bytea[]", request_id, owner, ttl, parts)
    return int(row["expires_at_micros"])


def load(host: Host, request_id: int) -> StoredRequest:
    found = gate.run(host, LOAD, "int8 oid", request_id, roles.current(host))
    if not found:
        raise not_found(
            "request_id names no request of this role",
            "Finalize as the role that prepared, after its commit and before cleanup.",
        )
    settings, rows = json.loads(found[0]["state"])
    released = []
    for *fields, point_id, version, digest in rows:
        stored = Candidate(*fields)
        contributions = [Contribution(*each) for each in stored.contributions]
        candidate = stored._replace(key=tuple(stored.key), contributions=contributions)
        released.append(Released(candidate, point_id, version, bytes.fromhex(digest), "", False))
    answer_digest, is_late = found[0]["answer_digest"], found[0]["is_late"]
    return StoredRequest(request_id, RequestSettings(*settings), released, answer_digest, is_late)


def claim(host: Host, request: StoredRequest, answer: WorkerAnswer) -> bool:
    """Record the request's only answer, or check that it repeats it. Return whether it was late."""
    content = answer.reason if isinstance(answer, WorkerFailure) else sorted(answer.items())
    digest = hashlib.sha256(values.dumps(content).encode()).digest()
    if request.answer_digest is None:
        if gate.run(host, CLAIM, "int8 bytea bool", request.id, digest, request.is_late):
            return request.is_late
        request = load(host, request.id)  # Another session got there first.
    if request.answer_digest != digest:
        raise invalid("the request was finalized with a different answer", "Prepare a new request.")
    return request.is_late


def cleanup(host: Host, max_requests: int | None) -> int:
    values.integer(max_requests, "max_requests", 1, limits.CLEANUP_BATCH)
    caller = roles.current(host), roles.is_superuser(host)
    return int(gate.run(host, CLEAN, "oid bool int4", *caller, max_requests)[0]["count"])
