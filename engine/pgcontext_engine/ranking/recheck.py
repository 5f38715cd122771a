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
        keys = list(dict.fromkeys(each.candidate.key for each in released))
        rows = dict(zip(keys, reader.read(keys), strict=True))
        for each in released:
            if (row := rows[each.candidate.key]) is None:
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
