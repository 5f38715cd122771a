"""Settings for the whole database. The view pgcontext.settings has their defaults."""

from __future__ import annotations

from . import gate, limits, values

SAVE = """
    INSERT INTO pgcontext._settings VALUES ($1, $2)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""


def configure(reranking_enabled: bool | None, max_rows: int | None) -> None:
    if max_rows is not None:
        values.integer(max_rows, "max_rows", 1, limits.BRANCH_ROWS)
    for name, value in (("reranking_enabled", reranking_enabled), ("max_rows", max_rows)):
        if value is not None:
            gate.run(SAVE, "text text", name, str(value))
