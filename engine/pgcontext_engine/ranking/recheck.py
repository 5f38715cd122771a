"""Recheck: the last end of every rerank. It states facts, and leaves policy to its callers."""

from collections.abc import Sequence

from ..errors import bad_state, denied
from ..sources.rows import Reader, Row
from .release import Released, metadata_matches


class Recheck:
    """The released rows, read again: still as they were, hidden, or edited."""

    def __init__(self, reader: Reader, released: Sequence[Released]) -> None:
        self.kept: list[Released] = []
        self.hidden: list[Released] = []
        self.edited: list[Released] = []
        rows = reader.read([each.candidate.key for each in released])
        for each, row in zip(released, rows, strict=True):
            if row is None:
                self.hidden.append(each)
            elif is_unchanged(each, row):
                self.kept.append(each)
            else:
                self.edited.append(each)

    def require_visible(self) -> None:
        if self.hidden:
            raise denied(
                f"{self.hidden[0].candidate.field} is no longer a row that this role can see",
                "Run the search again, or prepare with allow_partial to leave such rows out.",
            )

    def require_unedited(self) -> None:
        if self.edited:
            raise bad_state(
                f"{self.edited[0].candidate.field} changed after it was released",
                "Run the search again.",
            )


def is_unchanged(released: Released, row: Row) -> bool:
    return (
        row.key == released.candidate.key
        and row.version == released.version
        and row.digest == released.digest
        and metadata_matches(released.candidate, row)
    )
