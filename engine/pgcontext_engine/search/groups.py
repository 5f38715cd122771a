"""`group_by`: telling which rows share a value, and keeping the first few of each."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import TypeVar

from ..session import Parameters
from ..sources.keys import Key
from ..sources.rows import Reader

Item = TypeVar("Item")
#: A number for each row that has a value to group by.
Groups = Mapping[Key, int]


def of(reader: Reader, column: str | None, printed: Mapping[Key, str | None]) -> Groups:
    """By the column's own equality, for which 1.0 is 1.00, and in citext `A` is `a`."""
    texts = {key: text for key, text in printed.items() if text is not None}
    if not (column and texts):
        return {}
    parameters, collation = Parameters(), reader.binding.table.column(column).collation
    value = f"value::{reader.binding.type_of(column).input_name}"
    if collation != "-":
        value += f" COLLATE {collation}"
    sql = (
        f"SELECT pg_catalog.dense_rank() OVER (ORDER BY {value}) AS number"
        f" FROM pg_catalog.unnest({parameters.bind_texts(list(texts.values()))})"
        " WITH ORDINALITY given (value, n) ORDER BY n"
    )
    numbers = (row["number"] for row in reader.run(sql, parameters))
    return dict(zip(texts, numbers, strict=True))


def few_of_each(
    items: list[Item], key: Callable[[Item], Key], groups: Groups, most: int
) -> list[Item]:
    """The first `most` of each group. A row with no value to group by stands alone."""
    kept = []
    counts: Counter[int | None] = Counter()
    for item in items:
        group = groups.get(key(item))
        counts[group] += 1
        if group is None or counts[group] <= most:
            kept.append(item)
    return kept
