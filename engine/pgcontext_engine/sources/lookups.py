"""SQL that looks up rows by key, at a cost that depends on the keys and not on the table's size."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ..session import BindParameters, identifier
from . import citus
from .binding import Binding
from .keys import Key, KeyColumns

ALIAS = "t"
# Planning time grows with keys times partitions, and each partition needs locks.
KEYS_PER_PARTITIONED_LOOKUP = 100


def column(name: str) -> str:
    return identifier(ALIAS, name)


def key_columns(key: KeyColumns) -> list[str]:
    return [column(name) for name in key.names]


def key_outputs(key: KeyColumns) -> list[str]:
    pairs = zip(key.names, key.aliases, strict=True)
    return [f"{column(name)} AS {alias}" for name, alias in pairs]


def same_key(key: KeyColumns, other: str) -> str:
    """Return a condition that the row's key equals the aliased key columns of `other`."""
    return _key_equals(key, [f"{other}.{alias}" for alias in key.aliases])


def _key_equals(key: KeyColumns, operands: Sequence[str]) -> str:
    parts = zip(key.names, key.types, operands, strict=True)
    return " AND ".join(kind.compare(column(name), "=", operand) for name, kind, operand in parts)


def batches(binding: Binding, keys: Sequence[Key]) -> Iterator[Sequence[Key]]:
    """Yield at least one batch, so that privileges are checked even when there are no keys."""
    if keys and (position := _distribution_position(binding)) is not None:
        yield from (list(run) for _, run in groupby(keys, lambda each: each[position]))
        return
    size = KEYS_PER_PARTITIONED_LOOKUP if binding.table.is_partitioned else len(keys) + 1
    for start in range(0, len(keys) or 1, size):
        yield keys[start : start + size]


def select(
    binding: Binding,
    parameters: BindParameters,
    keys: Sequence[Key],
    outputs: Sequence[str],
    condition: str,
) -> str:
    """Return SQL for each key's row: its position `n`, its key columns and `outputs`.

    The LIMIT allows one extra row, which reveals a key that is not unique.
    """
    key = binding.key
    conditions = [condition, same_key(key, "k")]
    if not keys:
        conditions.append("false")  # Then no partition is locked.
    elif (position := _distribution_position(binding)) is not None:
        kind = key.types[position]
        conditions.append(
            kind.compare(column(key.names[position]), "=", kind.bind(parameters, keys[0][position]))
        )
    elif binding.table.is_partitioned and not any(kind.element for kind in key.types):
        conditions.append(_pruning_condition(parameters, key, keys))
    # The subqueries hide the number of keys, so that the plan does not change with it.
    given = [
        f"pg_catalog.unnest((SELECT {parameters.bind_texts([each[index] for each in keys])}))"
        for index in range(len(key.names))
    ]
    casts = [
        f"{alias}::{kind.input_name}" for alias, kind in zip(key.aliases, key.types, strict=True)
    ]
    # A cast is not leakproof. In the join condition, under a policy, it would prevent an index
    # scan.
    key_rows = (
        f"SELECT {', '.join(casts)}, n FROM ROWS FROM ({', '.join(given)})"
        f" WITH ORDINALITY given({', '.join(key.aliases)}, n) OFFSET 0"
    )
    row = (
        f"SELECT {', '.join([*key_outputs(key), *outputs])} FROM {binding.table.sql} {ALIAS}"
        f" WHERE {' AND '.join(conditions)}{' OFFSET 0' if _has_usable_index(binding) else ''}"
    )
    return f"SELECT k.n, r.* FROM ({key_rows}) k, LATERAL ({row}) r LIMIT {len(keys) + 1}"


def _distribution_position(binding: Binding) -> int | None:
    """Return where in the key Citus's distribution column is. It can plan a lookup only on one shard."""
    found, names = citus.distribution(binding.host.session, binding.table), binding.key.names
    return names.index(found.column) if found and found.column and found.column in names else None


def _has_usable_index(binding: Binding) -> bool:
    """Return whether an index can find the key. If so, OFFSET 0 forces one probe per key.

    Otherwise the planner would assume that a large tenant is average, and scan all its rows.
    """
    table, key = binding.table, binding.key
    return all(kind.has_leakproof_equality for kind in key.types) and (
        table.has_unique_index(key.names)
        or table.dependencies.probably_indexes(table.snapshots(key.names))
    )


def _pruning_condition(parameters: BindParameters, key: KeyColumns, keys: Sequence[Key]) -> str:
    """Return a condition that lets the planner prune, and so not lock, the other partitions.

    A plain = ANY would also become an index condition, and repeat each probe for every value.
    """

    def equals(wanted: Key) -> str:
        parts = zip(key.types, wanted, strict=True)
        return _key_equals(key, [kind.bind(parameters, text) for kind, text in parts])

    if len(key.names) > 1:
        return f"({' OR '.join(map(equals, keys))})"
    others = key.types[0].bind_all(parameters, [text for (text,) in keys[1:]])
    return f"({equals(keys[0])} OR {key.types[0].compare(column(key.names[0]), '=', f'ANY ({others})')})"
