"""Reading rows with their passages. Of a long text, only a part leaves the database."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence

from .. import limits
from ..branches.scan import Hit
from ..sources.keys import Key
from ..sources.rows import RowReader, SourceRow, Span
from . import passages

# The deadline is checked after this many long texts.
LONG_TEXTS_AT_ONCE = 10
# A model that timed out has used up the deadline, but the fallback should still have passages.
GRACE_SECONDS = 0.25


class PassageReader:
    def __init__(self, reader: RowReader, hits: Iterable[Hit], idf: Mapping[str, float]) -> None:
        self._reader, self._idf, self._terms = reader, idf, passages.rarest_terms(idf)
        self._deadline = reader.deadline or math.inf
        limit = reader.binding.source.max_text_chars or limits.SEARCHED_CHARS
        self._max_chars = min(limit, limits.SEARCHED_CHARS)
        #: What to read of each row. A row whose span is unknown or too long is not here yet.
        self._spans: dict[Key, Span] = {}
        #: The rows that give their opening, because there was no time left to choose a passage.
        self._late: set[Key] = set()
        for hit in hits:
            if hit.span and hit.span.end - hit.span.start <= limits.SPAN_CHARS:
                self._spans[hit.key] = hit.span

    def read(
        self, keys: Sequence[Key], *, digest: bool = True, columns: Sequence[str] = ()
    ) -> list[SourceRow | None]:
        """Return each key's row with its best `passage`, and with what a reranker reads as its `text`."""
        deadline = max(self._deadline, time.monotonic() + GRACE_SECONDS)
        unknown = [key for key in keys if key not in self._spans]
        # Only a UTF8 database can normalize a text to find the span. Any other sends all of it.
        while unknown and self._reader.binding.table.encoding == "UTF8":
            from .long_texts import best_spans  # Each new backend compiles what it imports.

            batch, unknown = unknown[:LONG_TEXTS_AT_ONCE], unknown[LONG_TEXTS_AT_ONCE:]
            if time.monotonic() < deadline:
                self._spans |= best_spans(self._reader, batch, self._idf, self._max_chars)
            else:
                self._late.update(batch)
                self._spans |= dict.fromkeys(batch, Span(0, passages.OPENING_BYTES))
        known = {key: self._spans.get(key, (0, self._max_chars)) for key in keys}
        spans = {key: Span(start, min(end, self._max_chars)) for key, (start, end) in known.items()}
        rows = self._reader.read(
            keys, digest=digest, text_bytes=passages.HEAD_BYTES, spans=spans, columns=columns
        )
        deadline = max(deadline, time.monotonic() + GRACE_SECONDS)
        return [self._with_best_passage(row, deadline) if row else None for row in rows]

    def _with_best_passage(self, row: SourceRow, deadline: float) -> SourceRow:
        assert row.passage is not None
        start, part = row.passage
        if len(part) > passages.OPENING_BYTES:
            self._reader.binding.host.session.check_for_interrupts()
            if not start and time.monotonic() > deadline:
                self._late.add(row.key)
                part = part[: passages.OPENING_BYTES]
        passage = passages.choose(part, self._terms, start)
        # A row that is read again is checked by its digest, so only its passage is needed then.
        self._spans[row.key] = Span(passage.start, passage.start + len(passage.text))
        text = passages.with_head(row.text.decode(errors="ignore"), passage).encode()
        searched = passages.OPENING_BYTES if row.key in self._late else self._max_chars
        return row._replace(text=text, passage=passage, truncated=row.length > searched)
