"""The wire protocol's messages. The tests check them against the JSON Schemas in schemas/."""

import base64
import codecs
import hashlib
import re
import struct
import time
from functools import cached_property
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from pgcontext_engine import limits

from .errors import InvalidRequest

# A line may also carry a byte-order mark and CRLF.
MAX_READ_BYTES = limits.LINE_BYTES + 5
SHUTDOWN = b"shutdown"
GREETING_FIELDS = (
    "model",
    "model_revision",
    "max_candidates",
    "max_request_bytes",
    "max_elapsed_micros",
)

Decoded = TypeVar("Decoded")
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=256)]


class WireContribution(Struct, forbid_unknown_fields=True):
    profile: Name
    rank: Positive
    native_score: float | None
    weight: float
    contribution: float


class MetadataPair(Struct, forbid_unknown_fields=True):
    key: Name
    value: Annotated[str, Meta(max_length=1024)]


class WireCandidate(Struct, forbid_unknown_fields=True):
    occurrence_id: Positive
    point_id: Positive
    source_version: Positive
    content_digest: Annotated[
        list[Annotated[int, Meta(ge=0, le=255)]], Meta(min_length=32, max_length=32)
    ]
    text: str
    fused_rank: Positive
    fused_score: float
    contributions: Annotated[list[WireContribution], Meta(max_length=127)]
    metadata: Annotated[list[MetadataPair], Meta(max_length=8)]


class Envelope(Struct, forbid_unknown_fields=True, dict=True):
    version: Literal[3]
    request_id: Positive
    model: Name
    model_revision: Positive
    expires_at_micros: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    query: str
    candidates: Annotated[list[WireCandidate], Meta(min_length=1, max_length=limits.CANDIDATES)]

    @property
    def occurrence_ids(self) -> list[int]:
        return [candidate.occurrence_id for candidate in self.candidates]

    @cached_property
    def texts(self) -> list[str]:
        return [candidate.text for candidate in self.candidates]

    @cached_property
    def texts_to_score(self) -> list[str]:
        return _unique_nonblank(self.texts)


class EmbedRequest(Struct, forbid_unknown_fields=True, dict=True):
    frame: Literal["embed_request_v1"]
    request_id: Positive
    model: Name
    model_revision: Positive
    expires_at_micros: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    purpose: Literal["query", "document"]
    texts: Annotated[list[str], Meta(min_length=1, max_length=limits.TEXTS_TO_EMBED)]

    @property
    def query(self) -> str:
        """Return the purpose, which an embedding adapter takes in place of a query."""
        return self.purpose

    @cached_property
    def texts_to_score(self) -> list[str]:
        return _unique_nonblank(self.texts)


class FrameHeader(Struct):
    """The field that tells request kinds apart. Only an envelope has no `frame`."""

    frame: str | None = None


Request = Envelope | EmbedRequest
Vector = list[float]


def _unique_nonblank(texts: list[str]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text.strip()]


def trim(line: bytes) -> bytes:
    """Strip a line's byte-order mark and whitespace. Raise InvalidRequest if it is too long."""
    content = line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")
    if len(content) > limits.LINE_BYTES:
        raise line_too_long()
    return content.strip()


def line_too_long() -> InvalidRequest:
    return InvalidRequest(f"the line is longer than {limits.LINE_BYTES} bytes")


def parse_request(line: bytes) -> tuple[Request, int]:
    """Validate a rerank or embed request, and return it with its content's size in bytes."""
    if _decode(line, FrameHeader).frame is None:
        return parse(line)
    request = _decode(line, EmbedRequest)
    sizes = [len(text.encode()) for text in request.texts]
    if max(sizes) > limits.TEXT_BYTES:
        raise InvalidRequest(f"one of texts is longer than {limits.TEXT_BYTES} bytes")
    return request, sum(sizes)


def parse(line: bytes) -> tuple[Envelope, int]:
    """Validate an envelope, and return it with its content's size in bytes."""
    envelope = _decode(line, Envelope)
    content_bytes = len(envelope.query.encode())
    if content_bytes > limits.QUERY_BYTES or not envelope.query.strip():
        raise InvalidRequest(f"query is blank or longer than {limits.QUERY_BYTES} bytes")
    occurrences = set()
    for index, candidate in enumerate(envelope.candidates):
        text = candidate.text.encode()
        if len(text) > limits.TEXT_BYTES:
            raise InvalidRequest(
                f"candidates[{index}].text is longer than {limits.TEXT_BYTES} bytes"
            )
        if hashlib.sha256(text).digest() != bytes(candidate.content_digest):
            raise InvalidRequest(f"candidates[{index}].content_digest does not match its text")
        if candidate.occurrence_id in occurrences:
            raise InvalidRequest(f"candidates[{index}].occurrence_id is repeated")
        occurrences.add(candidate.occurrence_id)
        content_bytes += len(text)
        for part in candidate.contributions:
            content_bytes += len(part.profile.encode())
        for pair in candidate.metadata:
            content_bytes += len(pair.key.encode()) + len(pair.value.encode())
    return envelope, content_bytes


def _decode(line: bytes, frame_type: type[Decoded]) -> Decoded:
    try:
        return msgspec.json.decode(line, type=frame_type)
    except msgspec.ValidationError as error:
        raise InvalidRequest(_without_content(str(error))) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InvalidRequest("the line is not one JSON object in UTF-8") from None


def _without_content(message: str) -> str:
    """Remove the input that msgspec's message quotes: unknown fields and invalid constants."""
    if message.startswith("Object contains unknown field"):
        return "an object has an unknown field"
    return re.sub(
        r"^Invalid enum value.*`\$\.(\w+)`$", r"\1 has an unknown value", message, flags=re.DOTALL
    )


def encode(frame: object) -> bytes:
    return msgspec.json.encode(frame) + b"\n"


def response(envelope: Envelope, scores: dict[int, float]) -> bytes:
    """Encode a rerank response. `scores` is keyed by occurrence ID."""
    return encode(
        {
            "version": 3,
            "request_id": envelope.request_id,
            "model": envelope.model,
            "model_revision": envelope.model_revision,
            "scores": [{"occurrence_id": key, "score": each} for key, each in scores.items()],
        }
    )


def vectors(request: EmbedRequest, embeddings: list[Vector | None]) -> bytes:
    """Encode an embed response. Base64 float32 is a quarter of the size of decimal numbers."""
    return encode(
        {
            "frame": "embed_response_v1",
            "request_id": request.request_id,
            "model": request.model,
            "model_revision": request.model_revision,
            "vectors": [
                each and base64.b64encode(struct.pack(f"<{len(each)}f", *each)).decode()
                for each in embeddings
            ],
        }
    )


def failure(request: Request, error: str) -> bytes:
    reason = "unavailable" if error == "circuit_open" else error
    return encode(
        {"version": 1, "request_id": request.request_id, "error": error, "failure_reason": reason}
    )


def greeting(models: dict[str, list[dict[str, object]]]) -> bytes:
    return encode({"version": 1, "now_micros": time.time_ns() // 1000, **models})
