"""Release: the first end of every rerank, whichever way it is called."""

from typing import NamedTuple

from .. import limits, values
from ..errors import bad_state, denied, invalid, too_large
from ..sources.keys import Key
from ..sources.rows import Reader, Row
from .candidates import Candidate


class Released(NamedTuple):
    """A candidate, with its row as it was when its text was read."""

    candidate: Candidate
    point_id: int
    version: int
    #: Of the row's whole text, of which `text` may be only the start.
    digest: bytes
    text: str
    truncated: bool

    def cut(self, max_bytes: int) -> "Released":
        """With its text shortened, between characters, if that passes `max_bytes`."""
        text = values.truncate(self.text, max_bytes)
        return self if len(text) == len(self.text) else self._replace(text=text, truncated=True)


def release(reader: Reader, candidates: list[Candidate], *, strict: bool) -> list[Released]:
    """The candidates that the caller may read.

    Strict, it refuses a row that is hidden, repeated or too long. Otherwise it passes
    over the first two and cuts the third.
    """
    rows = reader.read([candidate.key for candidate in candidates], text=True)
    released: dict[Key, Released] = {}
    for candidate, row in zip(candidates, rows, strict=True):
        if row and row.key not in released:
            released[row.key] = _release_row(reader, candidate, row, strict)
        elif strict and row:
            raise invalid(f"{candidate.field} repeats a row", "List each row once.")
        elif strict:
            raise denied(
                f"{candidate.field} is not a row that this role can see",
                "It may be missing, hidden by a policy or excluded by the filter.",
            )
    return list(released.values())


def metadata_matches(candidate: Candidate, row: Row) -> bool:
    return all(row.metadata[key] == value.encode() for key, value in candidate.metadata.items())


def _release_row(reader: Reader, candidate: Candidate, row: Row, strict: bool) -> Released:
    if row.version is None or row.version < 1:
        raise bad_state(
            f"the version of {candidate.field if strict else 'a row'} is not positive",
            "The version column must hold 1 or more in every row.",
        )
    if not metadata_matches(candidate, row):
        raise bad_state(
            f"{candidate.field}.metadata differs from the row",
            "Each value must equal the row's, as text.",
        )
    max_chars = reader.binding.source.max_text_chars
    if strict and max_chars is None and len(row.text) > limits.TEXT_BYTES:
        raise too_large(
            f"the text of {candidate.field} is longer than {limits.TEXT_BYTES} bytes",
            "Register the source with max_text_chars.",
        )
    point_id = candidate.position
    if reader.binding.key.is_one_integer and 1 <= int(row.key[0]) <= limits.EXACT_IN_JAVASCRIPT:
        point_id = int(row.key[0])
    start = row.text.decode(errors="ignore")
    text = start[:max_chars]
    found = candidate._replace(key=row.key)
    whole = Released(found, point_id, row.version, row.digest, text, len(text) < len(start))
    return whole.cut(reader.text_bytes)
