"""Writing the envelope that goes to a worker."""

from __future__ import annotations

import os
from operator import itemgetter

from . import db, limits, values
from .candidates import Candidate
from .errors import too_large

# jsonb writes 1e-300 in full, so a number can take this many more bytes than it does here.
MAX_NUMBER_GROWTH = 340

_BYTE_TEXTS = [str(byte) for byte in range(256)]


def sha256(text: str) -> bytes:
    import hashlib  # Slow to import, and most calls take their digests from PostgreSQL.

    return hashlib.sha256(text.encode()).digest()


def cut(candidate: Candidate, max_bytes: int) -> bool:
    """Shorten a candidate's text, between characters, if it passes `max_bytes`."""
    if len(candidate.text) <= max_bytes // 4 or values.size(candidate.text) <= max_bytes:
        return False
    candidate.text = candidate.text.encode()[:max_bytes].decode(errors="ignore")
    candidate.truncated = True
    return True


def _entry(each: Candidate) -> str:
    """Formatted by hand, because json is slow over the 32 integers of each digest."""
    digest = sha256(each.text) if each.truncated or not each.digest else bytes.fromhex(each.digest)
    return (
        f'{{"occurrence_id": {each.occurrence_id}, "point_id": {each.point_id}, '
        f'"source_version": {each.version}, "text": {values.quote(each.text)}, '
        f'"content_digest": [{", ".join(itemgetter(*digest)(_BYTE_TEXTS))}], '
        f'"fused_rank": {each.fused_rank}, "fused_score": {each.fused_score}, '
        f'"contributions": {values.dumps(each.contributions) if each.contributions else "[]"}, '
        f'"metadata": {values.dumps(each.metadata) if each.metadata else "[]"}}}'
    )


class Envelope:
    def __init__(
        self,
        request_id: int,
        model: str,
        model_revision: int,
        query: str,
        candidates: list[Candidate],
    ) -> None:
        self.request_id = request_id
        self.model = model
        self.model_revision = model_revision
        self.query = query
        self.candidates = candidates
        self._entries = ""

    def work_ahead(self) -> None:
        """Do the slow part of the line, unless its texts may yet be cut."""
        if sum(len(each.text) for each in self.candidates) < limits.MIB:
            self._format_entries()

    def _format_entries(self) -> str:
        self._entries = self._entries or f"[{', '.join(map(_entry, self.candidates))}]"
        return self._entries

    def line(self, expires_at_micros: int) -> str:
        head = {
            "version": 3,
            "request_id": self.request_id,
            "model": self.model,
            "model_revision": self.model_revision,
            "expires_at_micros": expires_at_micros,
            "query": self.query,
        }
        return values.dumps_with(head, "candidates", self._format_entries())

    def content_bytes(self) -> int:
        """The query, the texts, and the strings of the provenance and metadata."""
        strings = [self.query]
        for each in self.candidates:
            strings.append(each.text)
            for part in each.contributions:
                strings.append(part["profile"])
            for pair in each.metadata:
                strings += pair.values()
        return sum(map(values.size, strings))

    def checked_line(self, expires_at_micros: int) -> str:
        """The line, refused unless it also fits once PostgreSQL has printed it as jsonb."""
        hint = "Send fewer candidates, or register the source with max_text_chars."
        if self.content_bytes() > limits.CONTENT_BYTES:
            raise too_large(f"the envelope holds more than {limits.CONTENT_BYTES} bytes", hint)
        line = self.line(expires_at_micros)
        numbers = sum(1 + 3 * len(each.contributions) for each in self.candidates)
        if values.size(line) + numbers * MAX_NUMBER_GROWTH > limits.LINE_BYTES:
            printed = db.value("SELECT $1::pg_catalog.text", "jsonb", line)
            if values.size(printed) > limits.LINE_BYTES:
                raise too_large(f"the envelope passes {limits.LINE_BYTES} bytes as JSON", hint)
        return line

    def fitted_line(self, expires_at_micros: int, max_content_bytes: int) -> bytes:
        """The line, after cutting the longest texts until it fits."""
        while True:
            excess = self.content_bytes() - min(max_content_bytes, limits.CONTENT_BYTES)
            if excess <= 0:
                line = self.line(expires_at_micros).encode()
                if len(line) <= limits.LINE_BYTES:
                    return line
                # Escapes made it too long. Each took up to six bytes for one.
                excess = max((len(line) - limits.LINE_BYTES) // 6, 64 * limits.KIB)
            db.check_for_interrupts()
            self._shed(excess)
            db.check_for_interrupts()

    def _shed(self, excess: int) -> None:
        sizes = sorted(values.size(each.text) for each in self.candidates)
        budget = sum(sizes) - excess
        if budget < len(sizes):
            raise too_large(
                "the query leaves no room for text within the model's max_request_bytes",
                "Shorten the query, or raise that limit in the worker's manifest.",
            )
        for index, size in enumerate(sizes):
            fair_share = budget // (len(sizes) - index)
            if size > fair_share:
                break
            budget -= size
        for each in self.candidates:
            cut(each, fair_share)
        self._entries = ""


def new_request_id() -> int:
    return int.from_bytes(os.urandom(8), "big") % (limits.EXACT_IN_JAVASCRIPT - 1) + 1
