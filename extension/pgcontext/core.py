"""Release and recheck: the two ends of every rerank, whichever way it is called."""

from __future__ import annotations

from . import limits
from .candidates import Candidate
from .errors import bad_state, denied, invalid, too_large
from .hints import Record, Sequence
from .rows import Reader
from .wire import cut


def release(reader: Reader, candidates: list[Candidate], *, strict: bool) -> list[Candidate]:
    """Fill in the candidates that the caller may read.

    Strict, it refuses a row that is hidden, repeated or too long. Otherwise it passes
    over the first two and cuts the third.
    """
    max_chars = reader.binding.source["max_text_chars"]
    rows = reader.read([candidate.key for candidate in candidates], text=True)
    released: dict[str, Candidate] = {}
    for candidate, row in zip(candidates, rows, strict=True):
        if row is None or row["key"] in released:
            if not strict:
                continue
            if row:
                raise invalid(f"{_field(candidate)} repeats a row", "List each row once.")
            raise denied(
                f"{_field(candidate)} is not a row that this role can see",
                "It may be missing, hidden by a policy or excluded by the filter.",
            )
        if row["version"] is None or row["version"] < 1:
            raise bad_state(
                f"the version of {_field(candidate) if strict else 'a row'} is not positive",
                "The version column must hold 1 or more in every row.",
            )
        if candidate.metadata and not _metadata_matches(candidate, row):
            raise bad_state(
                f"{_field(candidate)}.metadata differs from the row",
                "Each value must equal the row's, as text.",
            )
        candidate.key, candidate.version = row["key"], row["version"]
        candidate.digest = row["digest"].hex()
        text = row["text"].decode(errors="ignore")
        candidate.text = text[:max_chars]
        candidate.truncated = len(candidate.text) < len(text)
        if cut(candidate, limits.TEXT_BYTES) and strict and max_chars is None:
            raise too_large(
                f"the text of {_field(candidate)} is longer than {limits.TEXT_BYTES} bytes",
                "Register the source with max_text_chars.",
            )
        if (
            reader.binding.key_type.is_integer
            and 1 <= int(row["key"]) <= limits.EXACT_IN_JAVASCRIPT
        ):
            candidate.point_id = int(row["key"])
        released[row["key"]] = candidate
    return list(released.values())


class Recheck:
    """The released candidates, read again: still as they were, hidden, or edited."""

    def __init__(
        self, reader: Reader, candidates: list[Candidate], columns: Sequence[str] = ()
    ) -> None:
        self.kept: dict[Candidate, Record] = {}
        self.hidden: list[Candidate] = []
        self.edited: list[Candidate] = []
        rows = reader.read([candidate.key for candidate in candidates], columns=columns)
        for candidate, row in zip(candidates, rows, strict=True):
            if row is None:
                self.hidden.append(candidate)
            elif (
                row["key"] == candidate.key
                and row["version"] == candidate.version
                and row["digest"].hex() == candidate.digest
                and (not candidate.metadata or _metadata_matches(candidate, row))
            ):
                self.kept[candidate] = row
            else:
                self.edited.append(candidate)

    def require_visible(self) -> None:
        if self.hidden:
            raise denied(
                f"{_field(self.hidden[0])} is no longer a row that this role can see",
                "Run the search again, or prepare with allow_partial to leave such rows out.",
            )

    def require_unedited(self) -> None:
        if self.edited:
            raise bad_state(
                f"{_field(self.edited[0])} changed after it was released", "Run the search again."
            )


def _metadata_matches(candidate: Candidate, row: Record) -> bool:
    return all(
        row["metadata"][pair["key"]] == pair["value"].encode() for pair in candidate.metadata
    )


def _field(candidate: Candidate) -> str:
    return f"candidates[{candidate.position - 1}]"
