"""The one place that reads a source table: as the caller, parsed afresh, leaving no lock."""

from __future__ import annotations

import plpy

from . import db, limits, values
from .binding import Binding
from .errors import CANCELLED, bad_state, sqlstate_of, without_content
from .hints import Record, Sequence
from .rollback import rolled_back


class Reader:
    """Reads named rows of one source, through one filter."""

    def __init__(
        self, binding: Binding, filter_json: str | None = None, metadata: Record | None = None
    ) -> None:
        """`metadata` maps each filter key to read to the field that asked for it."""
        self.binding = binding
        self._shared = db.Statement()
        self._condition = "true"
        self._metadata: dict[str, str] = {}
        if filter_json is not None or metadata:
            from .filters import Compiler, Subject

            if filter_json is not None:
                document = values.parse(filter_json, "filter", limits.FILTER_JSON)
                self._condition = Compiler(binding, self._shared).filter(document)
            for key, field in (metadata or {}).items():
                self._metadata[key] = Subject(binding, self._shared, key, field).as_text()

    def read(
        self,
        keys: Sequence[str],
        *,
        digest: bool = True,
        text: bool = False,
        columns: Sequence[str] = (),
    ) -> list[Record | None]:
        """For each key, its row, or None where the caller sees none.

        A row has `key` and `version`, and as asked `digest`, `text` and `metadata` (by
        filter key), both in UTF-8, and `columns` (as JSON text).
        """
        statement = self._shared.copy()
        sql = self._select(statement, keys, digest, text, columns)
        found = rolled_back(lambda: self._fetch(statement, sql))
        rows: list[Record | None] = [None] * len(keys)
        for row in found:
            if rows[row["n"] - 1] is not None:
                raise bad_state(
                    f"a key names several rows of table {self.binding.table.sql}",
                    "Keys must be unique, also across tables that inherit from it.",
                )
            if self._metadata:
                row["metadata"] = dict(zip(self._metadata, row["metadata"], strict=True))
            rows[row["n"] - 1] = row
        return rows

    def _select(
        self,
        statement: db.Statement,
        keys: Sequence[str],
        digest: bool,
        text: bool,
        columns: Sequence[str],
    ) -> str:
        binding, source = self.binding, self.binding.source
        key = binding.column_sql(binding.key_column)
        version = binding.column_sql(source["version_column"]) if source["version_column"] else "1"
        parts = [f"{binding.column_sql(name)}::pg_catalog.text" for name in source["text_columns"]]
        whole = f"pg_catalog.concat_ws(E'\\n', {', '.join(parts)})"
        if len(parts) == 1:
            whole = f"COALESCE({parts[0]}, '')"
        outputs = ["k.n", f"{binding.key_type.as_text(key)} AS key", f"{version} AS version"]
        if digest:
            outputs.append(f"pg_catalog.sha256({_utf8(whole)}) AS digest")
        if text:
            outputs.append(f"{_start_of(whole, limits.TEXT_BYTES)} AS text")
        if self._metadata:
            items = (_start_of(sql, limits.METADATA_VALUE_BYTES) for sql in self._metadata.values())
            outputs.append(f"ARRAY[{', '.join(items)}] AS metadata")
        if columns:
            pairs = (f"{statement.bind(name)}, {binding.column_sql(name)}" for name in columns)
            outputs.append(f"pg_catalog.jsonb_build_object({', '.join(pairs)}) AS columns")
        # A cast is not leakproof: in the join condition, a policy would cost it the index.
        named = (
            f"SELECT key::{binding.key_type.input_name}, n"
            f" FROM pg_catalog.unnest({statement.bind(keys, 'text[]')}) WITH ORDINALITY u(key, n)"
            " OFFSET 0"
        )
        return (
            f"SELECT {', '.join(outputs)} FROM ({named}) k JOIN {binding.table.sql} t"
            f" ON {binding.key_type.compare(key, '=', 'k.key')} WHERE {self._condition}"
        )

    def _fetch(self, statement: db.Statement, sql: str) -> Sequence[Record]:
        try:
            found = statement.run(sql)
        except plpy.SPIError as error:
            if sqlstate_of(error) != CANCELLED:
                self.binding.confirm()  # A migration may have broken the query.
            hint = "Run a plain SELECT of the registered columns, as this role, to see the cause."
            raise without_content(error, f"reading table {self.binding.table.sql}", hint) from None
        # The table is locked now, so the catalog is the one that the query saw.
        self.binding.confirm()
        return found


def _utf8(text: str) -> str:
    return f"pg_catalog.convert_to({text}, 'UTF8')"


def _start_of(text: str, max_bytes: int) -> str:
    """Enough bytes of a text to tell whether it passes a limit, even less a torn character."""
    return f"pg_catalog.substr({_utf8(text)}, 1, {max_bytes + 4})"
