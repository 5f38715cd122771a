"""Identifying a file's columns by their titles. An ambiguous title is an error."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .files import BadDataset

#: It stands for any title whose last word is "id" or "key".
ANY_ID = "*id"
IGNORED_TITLES = {"note", "notes", "comment", "comments", "iteration"}
LINE_NUMBER_TITLES = {"id", "index", "line", "row"}


class ColumnSpec(NamedTuple):
    #: This is the standard title, which is never ambiguous.
    title: str
    #: These have no case or punctuation. A group counts only if no earlier one matches.
    aliases: Sequence[set[str]]
    #: A title that the user names takes priority over all of those.
    explicit: str | None = None

    def find(self, titles: Sequence[str]) -> list[int]:
        for group in (_normalized(self.explicit), _normalized(self.title), *self.aliases):
            if found := [n for n, title in enumerate(titles) if _matches(title, group)]:
                return found
        return []


QUERY_ID = ColumnSpec("query_id", [{"qid", "questionid", "topicid"}])
QUERY = ColumnSpec("query", [{"querytext", "question"}])
GRADE_TITLES = {"score", "grade", "rel", "label", "relevant", "judgment", "judgement", "rating"}
RELEVANCE = ColumnSpec("relevance", [GRADE_TITLES])
KEY_TITLES = {"sourcekey", "corpusid", "docid", "documentid", "docno", "doc", "document"}
CHUNK_TITLES = {"chunkid", "passageid", "pid"}


class ColumnLayout(NamedTuple):
    columns: Sequence[ColumnSpec]
    #: A header must have one column from each of these groups.
    required: Sequence[set[str]]
    #: A title in the first set is certainly the key, and one in the second is never taken for it.
    sure_keys: set[str] | frozenset[str] = frozenset()
    wrong_keys: set[str] | frozenset[str] = frozenset()

    def has_sure_key(self, titles: Sequence[str]) -> bool:
        return not self.sure_keys.isdisjoint(map(_normalize, titles))

    def fits(self, titles: Sequence[str]) -> bool:
        present = self._candidates(titles).keys()
        return all(present & group for group in self.required)

    def resolve(self, titles: Sequence[str], place: str) -> dict[str, int]:
        """Return each column's position. Raise BadDataset if one is ambiguous."""
        candidates = self._candidates(titles)
        for name, positions in candidates.items():
            if len(positions) > 1:
                raise _ambiguous(place, name, [_label(titles, n) for n in positions])
        found = {name: position for name, (position,) in candidates.items()}
        unknown = {
            # Report these by number, since a broken header may have a query in place of a title.
            str(position + 1): _normalize(title)
            for position, title in enumerate(titles)
            if position not in found.values() and _normalize(title) not in {"", *IGNORED_TITLES}
        }
        if "key" in found:
            self._check_key(titles, found, unknown, place)
        return found

    def _check_key(
        self, titles: Sequence[str], found: dict[str, int], unknown: dict[str, str], place: str
    ) -> None:
        name, column = _normalize(titles[found["key"]]), _label(titles, found["key"])
        # A first column such as `id` may only number the lines.
        if name in self.wrong_keys or (name not in self.sure_keys and found["key"] == 0):
            raise BadDataset(
                f"{place}: the key could be in column {column}, or that could be something else. "
                'If it is the key, give it the title "key". If it is another of the table\'s '
                "columns, name that in --key-column."
            )
        if unknown and name not in self.sure_keys:
            raise _ambiguous(place, "key", [column, *unknown])
        could_be_grades = [n for n, title in unknown.items() if title not in LINE_NUMBER_TITLES]
        if could_be_grades and "relevance" not in found:
            raise _ambiguous(place, "relevance", could_be_grades)

    def _candidates(self, titles: Sequence[str]) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        remaining = list(titles)
        for column in self.columns:
            for position in column.find(remaining):
                found.setdefault(column.title, []).append(position)
                remaining[position] = ""
        return found


QUERIES_LAYOUT = ColumnLayout(
    [
        QUERY_ID._replace(aliases=[*QUERY_ID.aliases, {"id"}]),
        QUERY._replace(aliases=[{"querytext", "question", "text"}, {"title"}]),
    ],
    [{"query_id"}, {"query"}],
)


def judgments_layout(
    key_column: str | None = None, own_key: Sequence[str] = (), table_columns: Sequence[str] = ()
) -> ColumnLayout:
    """Return the layout of a judgments file, given the key and columns of the searched table."""
    table_key = _normalized(*own_key) if len(own_key) == 1 else set()
    key = ColumnSpec("key", [{*KEY_TITLES, *CHUNK_TITLES, *table_key, ANY_ID}], key_column)
    explicit = _normalized("key", key_column)
    other_columns = _normalized(*table_columns)
    wrong = other_columns | CHUNK_TITLES if key_column else other_columns - table_key
    return ColumnLayout(
        [QUERY_ID, QUERY, RELEVANCE, key],
        [{"query_id", "query"}, {"key"}],
        sure_keys=explicit | KEY_TITLES | CHUNK_TITLES,
        wrong_keys=wrong - explicit,
    )


def _normalize(title: str) -> str:
    return re.sub(r"[\W_]", "", title).lower()


def _normalized(*titles: str | None) -> set[str]:
    return {_normalize(each) for each in titles if each} - {""}


def _matches(title: str, group: set[str]) -> bool:
    ends_in_id = re.search(r"(?i:(?<![a-z])(id|key)|(?-i:[a-z]I)d)$", title.strip("\"' "))
    return _normalize(title) in group or (ANY_ID in group and bool(ends_in_id))


def _label(titles: Sequence[str], position: int) -> str:
    return f"{position + 1} ({titles[position].strip()[-30:]})"


def _ambiguous(place: str, name: str, columns: Sequence[str]) -> BadDataset:
    return BadDataset(
        f"{place}: the {name} could be in column {' or '.join(columns[:5])}. "
        f'Give only the right one the title "{name}", or delete the columns that are not needed.'
    )
