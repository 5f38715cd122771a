"""Reading rows with their passages. Of a long text, only a part leaves the database."""

from collections.abc import Iterable, Mapping, Sequence

from .. import limits
from ..branches.scan import Hit
from ..sources.keys import Key
from ..sources.rows import RowReader, SourceRow, Span
from . import passages


class PassageReader:
    def __init__(self, reader: RowReader, hits: Iterable[Hit], idf: Mapping[str, float]) -> None:
        self._reader, self._terms = reader, passages.rarest_terms(idf)
        limit = reader.binding.source.max_text_chars or limits.SEARCHED_CHARS
        self._max_chars = min(limit, limits.SEARCHED_CHARS)
        #: What to read of each row. A row whose span is unknown or too long is not here yet.
        self._spans: dict[Key, Span] = {}
        for hit in hits:
            if hit.span and hit.span.end - hit.span.start <= limits.SPAN_CHARS:
                self._spans[hit.key] = hit.span

    def read(
        self, keys: Sequence[Key], *, digest: bool = True, columns: Sequence[str] = ()
    ) -> list[SourceRow | None]:
        """Return each key's row with its best `passage`, and with what a reranker reads as its `text`."""
        if unknown := [key for key in keys if key not in self._spans]:
            from .long_texts import best_spans  # Each new backend compiles what it imports.

            self._spans |= best_spans(self._reader, unknown, self._terms, self._max_chars)
        spans = {key: self._spans[key].cut_at(self._max_chars) for key in keys}
        rows = self._reader.read(
            keys, digest=digest, text_bytes=passages.HEAD_BYTES, spans=spans, columns=columns
        )
        return [self._with_best_passage(row) if row else None for row in rows]

    def _with_best_passage(self, row: SourceRow) -> SourceRow:
        assert row.passage is not None
        if len(row.passage.text) > passages.PASSAGE_BYTES:
            self._reader.binding.host.session.check_for_interrupts()
        passage = passages.choose(row.passage.text, self._terms, row.passage.start)
        # A row that is read again is checked by its digest, so only its passage is needed then.
        self._spans[row.key] = Span(passage.start, passage.start + len(passage.text))
        text = passages.with_head(row.text.decode(errors="ignore"), passage).encode()
        return row._replace(text=text, passage=passage, truncated=row.length > self._max_chars)
