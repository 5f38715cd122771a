"""The wire's lines. The JSON Schemas in schemas/ say the same, and the tests hold them to it."""

import codecs
import hashlib
import re
import time
from functools import cached_property
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from .errors import InvalidRequest

MAX_LINE_BYTES = 6 * 1024 * 1024
MAX_CONTENT_BYTES = 4 * 1024 * 1024
MAX_CANDIDATES = 512
MAX_QUERY_BYTES = 64 * 1024
MAX_TEXT_BYTES = 32 * 1024
# A line may also carry a byte-order mark and CRLF.
READ_LIMIT = MAX_LINE_BYTES + 5
SHUTDOWN = b"shutdown"
GREETING_FIELDS = (
    "model",
    "model_revision",
    "max_candidates",
    "max_request_bytes",
    "max_elapsed_micros",
)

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
    candidates: Annotated[list[Candidate], Meta(min_length=1, max_length=MAX_CANDIDATES)]

    @cached_property
    def texts(self) -> list[str]:
        return [candidate.text for candidate in self.candidates]

    @cached_property
    def texts_to_score(self) -> list[str]:
        """Blank text scores 0 unasked, and a repeated text is asked about once."""
        return [text for text in dict.fromkeys(self.texts) if text.strip()]


_decoder = msgspec.json.Decoder(Envelope)


def trim(line: bytes) -> bytes:
    """A line without its mark, ending and padding. Too long a one is refused."""
    content = line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r")
    if len(content) > MAX_LINE_BYTES:
        raise line_too_long()
    return content.strip()


def line_too_long() -> InvalidRequest:
    return InvalidRequest(f"the line is longer than {MAX_LINE_BYTES} bytes")


def parse(line: bytes) -> tuple[Envelope, int]:
    """A checked envelope, and the bytes of content in it."""
    try:
        envelope = _decoder.decode(line)
    except msgspec.ValidationError as error:
        raise InvalidRequest(_without_content(str(error))) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise InvalidRequest("the line is not one JSON object in UTF-8") from None
    content_bytes = len(envelope.query.encode())
    if content_bytes > MAX_QUERY_BYTES or not envelope.query.strip():
        raise InvalidRequest(f"query is blank or longer than {MAX_QUERY_BYTES} bytes")
    occurrences = set()
    for index, candidate in enumerate(envelope.candidates):
        text = candidate.text.encode()
        if len(text) > MAX_TEXT_BYTES:
            raise InvalidRequest(f"candidates[{index}].text is longer than {MAX_TEXT_BYTES} bytes")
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


def _without_content(message: str) -> str:
    """msgspec quotes two things from the input: unknown fields and wrong constants."""
    if message.startswith("Object contains unknown field"):
        return "an object has an unknown field"
    return re.sub(r"^Invalid enum value.*", "version must be 3", message, flags=re.DOTALL)


def encode(frame: object) -> bytes:
    return msgspec.json.encode(frame) + b"\n"


def response(envelope: Envelope, scores: list[float]) -> bytes:
    pairs = zip(envelope.candidates, scores, strict=True)
    return encode(
        {
            "version": 3,
            "request_id": envelope.request_id,
            "model": envelope.model,
            "model_revision": envelope.model_revision,
            "scores": [{"occurrence_id": each.occurrence_id, "score": s} for each, s in pairs],
        }
    )


def failure(envelope: Envelope, error: str) -> bytes:
    reason = "unavailable" if error == "circuit_open" else error
    return encode(
        {"version": 1, "request_id": envelope.request_id, "error": error, "failure_reason": reason}
    )


def greeting(models: list[dict[str, object]]) -> bytes:
    return encode({"version": 1, "now_micros": time.time_ns() // 1000, "models": models})
