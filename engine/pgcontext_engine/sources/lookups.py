"""Finding rows by their keys, in a time that grows with the keys and not with the table."""

from collections.abc import Iterator, Sequence

from ..session import BindParameters, identifier
from .binding import Binding
from .keys import Key, KeyColumns

ALIAS = "t"
# Planning takes as long as keys times partitions, and each partition takes locks.
KEYS_PER_PARTITIONED_LOOKUP = 100


def column(name: str) -> str:
    return identifier(ALIAS, name)


def key_outputs(key: KeyColumns) -> list[str]:
    return [
        f"{column(name)} AS {alias}" for name, alias in zip(key.names, key.aliases, strict=True)
    ]


def same_key(key: KeyColumns, other: str) -> str:
    """That the row has the key which another relation has under the key's aliases."""
    parts = zip(key.names, key.types, key.aliases, strict=True)
    return " AND ".join(
        kind.compare(column(name), "=", f"{other}.{alias}") for name, kind, alias in parts
    )


def per_key(parameters: BindParameters, numbers: list[int]) -> str:
    """Return an output for `select` that is the first number for the first key, and so on."""
    return f"({parameters.bind(numbers, 'pg_catalog.int4[]')})[k.n]"


def batches(binding: Binding, keys: Sequence[Key]) -> Iterator[Sequence[Key]]:
    """At least one, because privileges count even with no row to read."""
    size = KEYS_PER_PARTITIONED_LOOKUP if binding.table.is_partitioned else len(keys) + 1
    for start in range(0, len(keys) or 1, size):
        yield keys[start : start + size]


def select(
    binding: Binding,
    parameters: BindParameters,
    keys: Sequence[Key],
    outputs: Sequence[str],
    condition: str = "true",
    locking: str = "",
) -> str:
    """The outputs of each key's row, with the key's own columns and its position, `n`.

    There is room for one row too many, which shows that a key is not unique.
    """
    key = binding.key
    conditions = [condition, same_key(key, "k")]
    if not keys:
        conditions.append("false")  # Then no partition is locked.
    elif binding.table.is_partitioned and not any(kind.element for kind in key.types):
        conditions.append(_pruning_condition(parameters, key, keys))
    # Each subquery hides how many there are, so that a longer list gets no other plan.
    given = [
        f"pg_catalog.unnest((SELECT {parameters.bind_texts([each[index] for each in keys])}))"
        for index in range(len(key.names))
    ]
    casts = [
        f"{alias}::{kind.input_name}" for alias, kind in zip(key.aliases, key.types, strict=True)
    ]
    # A cast is not leakproof: in the join condition, a policy would cost it the index.
    key_rows = (
        f"SELECT {', '.join(casts)}, n FROM ROWS FROM ({', '.join(given)})"
        f" WITH ORDINALITY given({', '.join(key.aliases)}, n) OFFSET 0"
    )
    row = (
        f"SELECT {', '.join([*key_outputs(key), *outputs])} FROM {binding.table.sql} {ALIAS}"
        f" WHERE {' AND '.join(conditions)}{' OFFSET 0' if _has_usable_index(binding) else ''} {locking}"
    )
    return f"SELECT k.n, r.* FROM ({key_rows}) k, LATERAL ({row}) r LIMIT {len(keys) + 1}"


def _has_usable_index(binding: Binding) -> bool:
    """If so, OFFSET 0 makes each key one probe of it. Left to choose, the planner would scan
    all of a large tenant's rows, taking it for an average one."""
    table, key = binding.table, binding.key
    return all(kind.has_leakproof_equality for kind in key.types) and (
        table.has_unique_index(key.names)
        or table.dependencies.probably_indexes(table.snapshots(key.names))
    )


def _pruning_condition(parameters: BindParameters, key: KeyColumns, keys: Sequence[Key]) -> str:
    """A condition that spares other partitions from being planned and locked.

    As a plain = ANY it would also go into every probe of the index, and repeat it for each value.
    """

    def equals(wanted: Key) -> str:
        parts = zip(key.names, key.types, wanted, strict=True)
        return " AND ".join(
            kind.compare(column(name), "=", kind.bind(parameters, text))
            for name, kind, text in parts
        )

    if len(key.names) > 1:
        return f"({' OR '.join(map(equals, keys))})"
    others = key.types[0].bind_all(parameters, [text for (text,) in keys[1:]])
    return f"({equals(keys[0])} OR {key.types[0].compare(column(key.names[0]), '=', f'ANY ({others})')})"
