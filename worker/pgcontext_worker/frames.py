"""The wire's lines. The JSON Schemas in schemas/ say the same, and the tests hold them to it."""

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
READ_LIMIT = limits.LINE_BYTES + 5
SHUTDOWN = b"shutdown"
GREETING_FIELDS = (
    "model",
    "model_revision",
    "max_candidates",
    "max_request_bytes",
    "max_elapsed_micros",
)

Shape = TypeVar("Shape")
Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=256)]


class Contribution(Struct, forbid_unknown_fields=True):
    profile: Name
    rank: Positive
    native_score: float | None
    weight: float
    contribution: float


class MetadataPair(Struct, forbid_unknown_fields=True):
    key: Name
    value: Annotated[str, Meta(max_length=1024)]


class Candidate(Struct, forbid_unknown_fields=True):
    occurrence_id: Positive
    point_id: Positive
    source_version: Positive
    content_digest: Annotated[
        list[Annotated[int, Meta(ge=0, le=255)]], Meta(min_length=32, max_length=32)
    ]
    text: str
    fused_rank: Positive
    fused_score: float
    contributions: Annotated[list[Contribution], Meta(max_length=127)]
    metadata: Annotated[list[MetadataPair], Meta(max_length=8)]


class Envelope(Struct, forbid_unknown_fields=True, dict=True):
    version: Literal[3]
    request_id: Positive
    model: Name
    model_revision: Positive
    expires_at_micros: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    query: str
    candidates: Annotated[list[Candidate], Meta(min_length=1, max_length=limits.CANDIDATES)]

    @property
    def occurrence_ids(self) -> list[int]:
        return [candidate.occurrence_id for candidate in self.candidates]

    @cached_property
    def texts(self) -> list[str]:
        return [candidate.text for candidate in self.candidates]

    @cached_property
    def texts_to_score(self) -> list[str]:
        """Blank text is never asked about, and a repeated text only once."""
        return _worth_asking(self.texts)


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
        """An embedding adapter is told the purpose where a reranking one is told the query."""
        return self.purpose

    @cached_property
    def texts_to_score(self) -> list[str]:
        return _worth_asking(self.texts)


class Named(Struct):
    """An envelope has no `frame`. Every later kind of request does."""

    frame: str | None = None


Request = Envelope | EmbedRequest
Vector = list[float]


def _worth_asking(texts: list[str]) -> list[str]:
    return [text for text in dict.fromkeys(texts) if text.strip()]


def trim(line: bytes) -> bytes:
    """A line without its mark, ending and padding. Too long a one is refused."""
    content = line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")
    if len(content) > limits.LINE_BYTES:
        raise line_too_long()
    return content.strip()


def line_too_long() -> InvalidRequest:
    return InvalidRequest(f"the line is longer than {limits.LINE_BYTES} bytes")


def parse_request(line: bytes) -> tuple[Request, int]:
    """A checked request of either kind, and the bytes of content in it."""
    if _decode(line, Named).frame is None:
        return parse(line)
    request = _decode(line, EmbedRequest)
    sizes = [len(text.encode()) for text in request.texts]
    if max(sizes) > limits.TEXT_BYTES:
        raise InvalidRequest(f"one of texts is longer than {limits.TEXT_BYTES} bytes")
    return request, sum(sizes)


def parse(line: bytes) -> tuple[Envelope, int]:
    """A checked envelope, and the bytes of content in it."""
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
            raise InvalidRequest(f"candidates[{index}].content_digest is not that of its text")
        if candidate.occurrence_id in occurrences:
            raise InvalidRequest(f"candidates[{index}].occurrence_id is repeated")
        occurrences.add(candidate.occurrence_id)
        content_bytes += len(text)
        for part in candidate.contributions:
            content_bytes += len(part.profile.encode())
        for pair in candidate.metadata:
            content_bytes += len(pair.key.encode()) + len(pair.value.encode())
    return envelope, content_bytes


def _decode(line: bytes, shape: type[Shape]) -> Shape:
    try:
        return msgspec.json.decode(line, type=shape)
    except msgspec.ValidationError as error:
        raise InvalidRequest(_without_content(str(error))) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InvalidRequest("the line is not one JSON object in UTF-8") from None


def _without_content(message: str) -> str:
    """msgspec quotes two things from the input: unknown fields and wrong constants."""
    if message.startswith("Object contains unknown field"):
        return "an object has an unknown field"
    return re.sub(
        r"^Invalid enum value.*`\$\.(\w+)`$", r"\1 is not a known one", message, flags=re.DOTALL
    )


def encode(frame: object) -> bytes:
    return msgspec.json.encode(frame) + b"\n"


def response(envelope: Envelope, scores: dict[int, float]) -> bytes:
    """The scores are by occurrence."""
    return encode(
        {
            "version": 3,
            "request_id": envelope.request_id,
            "model": envelope.model,
            "model_revision": envelope.model_revision,
            "scores": [{"occurrence_id": key, "score": each} for key, each in scores.items()],
        }
    )


def vectors(request: EmbedRequest, found: list[Vector | None]) -> bytes:
    """Each as little-endian float32 in base64, which is a quarter of the size of digits."""
    return encode(
        {
            "frame": "embed_response_v1",
            "request_id": request.request_id,
            "model": request.model,
            "model_revision": request.model_revision,
            "vectors": [
                each and base64.b64encode(struct.pack(f"<{len(each)}f", *each)).decode()
                for each in found
            ],
        }
    )


def failure(request: Request, error: str) -> bytes:
    reason = "unavailable" if error == "circuit_open" else error
    return encode(
        {"version": 1, "request_id": request.request_id, "error": error, "failure_reason": reason}
    )


def greeting(served: dict[str, list[dict[str, object]]]) -> bytes:
    return encode({"version": 1, "now_micros": time.time_ns() // 1000, **served})
