"""Settings for the whole database. The view pgcontext.settings has their defaults."""

from __future__ import annotations

from . import gate

SAVE = """
    INSERT INTO pgcontext._settings VALUES ($1, $2)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""


def configure(reranking_enabled: bool | None) -> None:
    if reranking_enabled is not None:
        gate.run(SAVE, "text text", "reranking_enabled", str(reranking_enabled))
