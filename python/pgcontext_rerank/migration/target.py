"""The table that `init` prepares, and the options that it was given."""

from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql

from pgcontext_engine.errors import bad_column, invalid
from pgcontext_engine.sources import catalog, datatypes

from ..database.session import ClientSession

GENERATED = "SELECT attname::text FROM pg_attribute WHERE attrelid = %s AND attgenerated <> ''"


@dataclass
class Target:
    connection: psycopg.Connection[Any]
    table_name: str
    text_columns: list[str]
    language: str | None
    dimensions: int | None
    vector_column: str | None

    def __post_init__(self) -> None:
        self.session = ClientSession.on(self.connection)
        self.table = table = catalog.find_table(self.session, self.table_name)
        if table.kind not in catalog.TABLE_KINDS:
            raise invalid(f"{table.title} is not a table", "Prepare the table that holds the text.")
        generated = [name for (name,) in self.rows(GENERATED, table.oid)]
        for name in self.text_columns:
            datatypes.require_text(self.session, name, table.column(name))
            if name in generated:
                hint = "Name the columns that it is made from."
                raise bad_column(f'column "{name}" is itself generated', hint)

    def rows(self, query: str, *values: object) -> list[Any]:
        return self.connection.execute(query, values).fetchall()

    def literal(self, text: str) -> str:
        return sql.Literal(text).as_string(self.connection).strip()
