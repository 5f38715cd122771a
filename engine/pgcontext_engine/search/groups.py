"""`group_by`: telling which rows share a value, and keeping the first of each group."""

from collections import Counter
from collections.abc import Iterable, Mapping

from ..branches.scan import Hit
from ..session import BindParameters
from ..sources.keys import Key
from ..sources.rows import RowReader

#: A group's number for each row that has a value to group by.
Groups = Mapping[Key, int]


def assign_ids(reader: RowReader, column: str | None, hits: Iterable[Hit]) -> Groups:
    """Number the groups by the column's own equality, for which 1.0 is 1.00, and in citext A is a."""
    texts = {hit.key: hit.group for hit in hits if hit.group is not None}
    if not (column and texts):
        return {}
    parameters, collation = BindParameters(), reader.binding.table.column(column).collation
    value = f"value::{reader.binding.type_of(column).input_name}"
    if collation != "-":
        value += f" COLLATE {collation}"
    sql = (
        f"SELECT pg_catalog.dense_rank() OVER (ORDER BY {value}) AS number"
        f" FROM pg_catalog.unnest({parameters.bind_texts(list(texts.values()))})"
        " WITH ORDINALITY given (value, n) ORDER BY n"
    )
    return dict(zip(texts, (row["number"] for row in reader.run(sql, parameters)), strict=True))


def first_of_each(keys: Iterable[Key], groups: Groups, per_row: int = 1) -> list[int]:
    """Return the first few indexes of each group's first key. A row with no value is a group by itself."""
    firsts: dict[object, Key] = {}
    counts: Counter[Key] = Counter()
    indexes = []
    for index, key in enumerate(keys):
        counts[key] += 1
        if firsts.setdefault(groups.get(key, key), key) == key and counts[key] <= per_row:
            indexes.append(index)
    return indexes
