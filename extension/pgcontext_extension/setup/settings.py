"""Settings for the whole database. The view pgcontext.settings has their defaults."""

from pgcontext_engine import limits, values
from pgcontext_engine.host import Host

from .. import gate

SAVE = """
    INSERT INTO pgcontext._settings VALUES ($1, $2)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value"""


def configure(host: Host, reranking_enabled: bool | None, max_rows: int | None) -> None:
    if max_rows is not None:
        values.integer(max_rows, "max_rows", 1, limits.BRANCH_ROWS)
    for name, value in (("reranking_enabled", reranking_enabled), ("max_rows", max_rows)):
        if value is not None:
            gate.run(host, SAVE, "text text", name, str(value))
