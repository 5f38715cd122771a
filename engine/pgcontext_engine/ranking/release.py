"""Release: the first step of every rerank, in which text is read for a model."""

from collections.abc import Sequence
from typing import NamedTuple

from .. import limits, values
from ..errors import bad_state, denied, invalid, too_large
from ..sources.keys import Key
from ..sources.rows import RowReader, SourceRow, Span
from .candidates import Candidate


class Released(NamedTuple):
    """A candidate, with its row as it was when its text was read."""

    candidate: Candidate
    point_id: int
    version: int
    #: The digest of the row's whole text, of which `text` may be only a part.
    digest: bytes
    text: str
    truncated: bool
    #: The reranker's score, once there is one.
    score: float | None = None

    def truncate(self, max_bytes: int) -> "Released":
        text = values.truncate(self.text, max_bytes)
        return self if len(text) == len(self.text) else self._replace(text=text, truncated=True)


def release(
    reader: RowReader,
    candidates: list[Candidate],
    rows: Sequence[SourceRow | None] | None = None,
    *,
    strict: bool = False,
) -> list[Released]:
    """Return the candidates that the caller may read, reading their `rows` unless those are given.

    With `strict`, a row that is hidden, repeated or too long is an error. Otherwise the first two
    are skipped, and the third is cut.
    """
    if rows is None:
        rows = reader.read([each.key for each in candidates], text_bytes=limits.TEXT_BYTES)
    released: dict[tuple[Key, Span | None], Released] = {}
    for candidate, row in zip(candidates, rows, strict=True):
        if row and (row.key, candidate.span) not in released:
            released[row.key, candidate.span] = _release_row(reader, candidate, row, strict)
        elif strict and row:
            raise invalid(f"{candidate.field} repeats a row", "List each row once.")
        elif strict:
            raise denied(
                f"{candidate.field} is not a row that this role can see",
                "It may be missing, hidden by a policy or excluded by the filter.",
            )
    return list(released.values())


def _release_row(reader: RowReader, candidate: Candidate, row: SourceRow, strict: bool) -> Released:
    if row.version is None or row.version < 1:
        raise bad_state(
            f"the version of {candidate.field if strict else 'a row'} is not positive",
            "The version column must hold 1 or more in every row.",
        )
    max_chars = reader.binding.source.max_text_chars
    if strict and max_chars is None and len(row.text) > limits.TEXT_BYTES:
        raise too_large(
            f"the text of {candidate.field} is longer than {limits.TEXT_BYTES} bytes",
            "Register the source with max_text_chars.",
        )
    point_id = candidate.position
    if reader.binding.key.is_one_integer and 1 <= int(row.key[0]) <= limits.JS_INTEGER_LIMIT:
        point_id = int(row.key[0])
    whole = row.text.decode(errors="ignore")
    text = whole[:max_chars]
    truncated = row.truncated or len(text) < len(whole)
    candidate = candidate._replace(key=row.key)
    released = Released(candidate, point_id, row.version, row.digest, text, truncated)
    return released.truncate(limits.TEXT_BYTES)
