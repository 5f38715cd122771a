"""Recheck: the last step of every rerank. It states facts, and leaves policy to its callers."""

from collections.abc import Sequence

from ..sources.rows import RowReader, SourceRow
from .release import Released


class Recheck:
    """The released rows, read again: still as they were, hidden, or edited."""

    def __init__(self, reader: RowReader, released: Sequence[Released]) -> None:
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


def is_unchanged(released: Released, row: SourceRow) -> bool:
    return (
        row.key == released.candidate.key
        and row.version == released.version
        and row.digest == released.digest
    )
