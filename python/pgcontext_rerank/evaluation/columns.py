"""Telling from their titles which column is which. Where that is in doubt, the user is asked."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .files import BadDataset

#: It stands for any title whose last word is "id" or "key".
ANY_ID = "*id"
REMARKS = {"note", "notes", "comment", "comments", "iteration"}
LINE_NUMBERS = {"id", "index", "line", "row"}


class Column(NamedTuple):
    #: The title that leaves no doubt.
    title: str
    #: Other titles, without case or punctuation. A later group counts only if no earlier one does.
    others: Sequence[set[str]]
    #: One that the user has named, which comes before all of those.
    chosen: str | None = None

    def among(self, titles: Sequence[str]) -> list[int]:
        for group in (_names(self.chosen), _names(self.title), *self.others):
            if found := [n for n, title in enumerate(titles) if _is_in(title, group)]:
                return found
        return []


QUERY_ID = Column("query_id", [{"qid", "questionid", "topicid"}])
QUERY = Column("query", [{"querytext", "question"}])
GRADES = {"score", "grade", "rel", "label", "relevant", "judgment", "judgement", "rating"}
RELEVANCE = Column("relevance", [GRADES])
KEYS = {"sourcekey", "corpusid", "docid", "documentid", "docno", "doc", "document"}
CHUNK_KEYS = {"chunkid", "passageid", "pid"}


class Layout(NamedTuple):
    """The columns of one kind of file."""

    columns: Sequence[Column]
    #: A header has one of each of these groups.
    needed: Sequence[set[str]]
    #: Titles for the key that need no other evidence, and those that name something else.
    sure_keys: set[str] | frozenset[str] = frozenset()
    wrong_keys: set[str] | frozenset[str] = frozenset()

    def has_sure_key(self, titles: Sequence[str]) -> bool:
        return not self.sure_keys.isdisjoint(map(_name, titles))

    def fits(self, titles: Sequence[str]) -> bool:
        present = self._candidates(titles).keys()
        return all(present & group for group in self.needed)

    def settle(self, titles: Sequence[str], place: str) -> dict[str, int]:
        """Where each column is."""
        candidates = self._candidates(titles)
        for name, positions in candidates.items():
            if len(positions) > 1:
                raise _doubt(place, name, [_named(titles, n) for n in positions])
        found = {name: position for name, (position,) in candidates.items()}
        unexplained = {
            # By number: if the header has run into the next line, a title is a query.
            str(position + 1): _name(title)
            for position, title in enumerate(titles)
            if position not in found.values() and _name(title) not in {"", *REMARKS}
        }
        if "key" in found:
            self._check_key(titles, found, unexplained, place)
        return found

    def _check_key(
        self, titles: Sequence[str], found: dict[str, int], unexplained: dict[str, str], place: str
    ) -> None:
        name, column = _name(titles[found["key"]]), _named(titles, found["key"])
        # A first column such as `id` may only number the lines.
        if name in self.wrong_keys or (name not in self.sure_keys and found["key"] == 0):
            raise BadDataset(
                f"{place}: the key could be in column {column}, or that could be something else. "
                'If it is the key, give it the title "key". If it is another of the table\'s '
                "columns, name that in --key-column."
            )
        if unexplained and name not in self.sure_keys:
            raise _doubt(place, "key", [column, *unexplained])
        could_be_grades = [n for n, title in unexplained.items() if title not in LINE_NUMBERS]
        if could_be_grades and "relevance" not in found:
            raise _doubt(place, "relevance", could_be_grades)

    def _candidates(self, titles: Sequence[str]) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        left = list(titles)
        for column in self.columns:
            for position in column.among(left):
                found.setdefault(column.title, []).append(position)
                left[position] = ""
        return found


QUERIES = Layout(
    [
        QUERY_ID._replace(others=[*QUERY_ID.others, {"id"}]),
        QUERY._replace(others=[{"querytext", "question", "text"}, {"title"}]),
    ],
    [{"query_id"}, {"query"}],
)


def of_judgments(
    key_column: str | None = None, own_key: Sequence[str] = (), table_columns: Sequence[str] = ()
) -> Layout:
    """`own_key` and `table_columns` have the names of columns in the retriever's table."""
    own = _names(*own_key) if len(own_key) == 1 else set()
    key = Column("key", [{*KEYS, *CHUNK_KEYS, *own, ANY_ID}], key_column)
    chosen = _names("key", key_column)
    others = _names(*table_columns) | CHUNK_KEYS if key_column else _names(*table_columns) - own
    return Layout(
        [QUERY_ID, QUERY, RELEVANCE, key],
        [{"query_id", "query"}, {"key"}],
        sure_keys=chosen | KEYS | CHUNK_KEYS,
        wrong_keys=others - chosen,
    )


def _name(title: str) -> str:
    return re.sub(r"[\W_]", "", title).lower()


def _names(*titles: str | None) -> set[str]:
    return {_name(each) for each in titles if each} - {""}


def _is_in(title: str, group: set[str]) -> bool:
    ends_in_id = re.search(r"(?i:(?<![a-z])(id|key)|(?-i:[a-z]I)d)$", title.strip("\"' "))
    return _name(title) in group or (ANY_ID in group and bool(ends_in_id))


def _named(titles: Sequence[str], position: int) -> str:
    return f"{position + 1} ({titles[position].strip()[-30:]})"


def _doubt(place: str, name: str, columns: Sequence[str]) -> BadDataset:
    return BadDataset(
        f"{place}: the {name} could be in column {' or '.join(columns[:5])}. "
        f'Give only the right one the title "{name}", or delete the columns that are not needed.'
    )
