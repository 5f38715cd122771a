"""Having an embedder's workers turn texts into vectors."""

import base64
import math
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

from .. import limits, values
from ..definitions import Model
from ..errors import EngineError, bad_state, invalid
from ..host import Host
from . import admission, dispatch, frames
from .connection import NonBlocking
from .dispatch import ReadyWorker
from .frames import ExpectedResponse, WorkerFailure

Vector = list[float]
PURPOSES = ("query", "document")
RESPONSE_FIELDS = ("frame", "request_id", "model", "model_revision", "vectors")
RESPONSE_JSON = (limits.VECTORS_BYTES, 4_096)


class Embedded(NamedTuple):
    #: As `frames.model_tag` gives it.
    model: str
    vectors: dict[int, Vector]


def embed(
    host: Host,
    embedder: Model,
    purpose: str,
    texts: dict[int, str],
    deadline: float,
    *,
    allow_external: bool = True,
    recheck: Callable[[dict[int, str]], dict[int, str]] = dict,
) -> Embedded | WorkerFailure:
    """A vector for each text, by the same number, or the failure. No text may be blank.

    The defaults are for text that the caller holds already.
    """
    admission.require_allowed_role(embedder)
    admission.check_candidate_limit(len(texts), embedder.max_candidates, embedder.title)

    def exchange(worker: ReadyWorker) -> NonBlocking[Embedded | WorkerFailure]:
        identity = worker.served.model, worker.served.model_revision
        allowed = recheck(texts) if worker.needs_recheck else texts
        if not allowed:
            return Embedded(frames.model_tag(*identity), {})
        admission.check_candidate_limit(
            len(allowed), worker.served.max_candidates, "the model's manifest"
        )
        max_bytes = min(limits.TEXT_BYTES, worker.served.max_request_bytes // len(allowed))
        expected = ExpectedResponse(host.request_id, *identity, allowed)
        request = {
            "frame": "embed_request_v1",
            "request_id": expected.request_id,
            "model": expected.model,
            "model_revision": expected.model_revision,
            "expires_at_micros": worker.expires_at_micros,
            "purpose": purpose,
            "texts": [values.truncate(text.strip(), max_bytes) for text in allowed.values()],
        }
        line = yield from worker.connection.round_trip(
            values.dumps(request).encode(), limits.VECTORS_BYTES
        )
        try:
            return _parse_response(
                values.parse(line.decode(errors="replace"), "it", RESPONSE_JSON), expected
            )
        except EngineError as error:
            raise frames.malformed(str(error)) from None

    return dispatch.send(host, embedder, exchange, allow_external=allow_external, deadline=deadline)


def embed_one(host: Host, embedder: Model, purpose: str, text: str) -> Vector:
    """Of a text that the caller holds already."""
    answer = embed(host, embedder, purpose, {0: text}, time.monotonic() + limits.WAIT_MILLIS / 1000)
    if isinstance(answer, WorkerFailure):
        raise as_error(answer)
    return answer.vectors[0]


def as_error(answer: WorkerFailure) -> EngineError:
    message = f"the embedder failed: {answer.reason} ({answer.cause})"
    return bad_state(
        message, "Run `pgcontext-rerank doctor`, and see the worker's log."
    ).as_worker_error()


def _parse_response(document: object, expected: ExpectedResponse) -> Embedded | WorkerFailure:
    if frames.is_failure(document):
        return frames.from_failure(document, expected, frames.FAILURE_REASONS)
    response = values.record(document, "response", RESPONSE_FIELDS)
    values.choice(response["frame"], "response.frame", ["embed_response_v1"])
    frames.require_same_request(response, expected)
    vectors = [
        _decode_vector(each) for each in values.array(response["vectors"], "response.vectors")
    ]
    if len(vectors) != len(expected.occurrence_ids) or len(set(map(len, vectors))) != 1:
        raise invalid("response.vectors has not one vector for each text, all alike in size", "")
    numbered = dict(zip(expected.occurrence_ids, vectors, strict=True))
    return Embedded(frames.model_tag(expected.model, expected.model_revision), numbered)


def _decode_vector(encoded: object) -> Vector:
    try:
        packed = base64.b64decode(values.string(encoded, "a vector", limits.MIB), validate=True)
        vector = list(struct.unpack(f"<{len(packed) // 4}f", packed))
    except (ValueError, struct.error):
        vector = []
    if not (len(vector) <= limits.DIMENSIONS and 0 < math.hypot(*vector) < math.inf):
        raise invalid("a vector is not finite float32 in base64, or is all zeros", "")
    return vector
