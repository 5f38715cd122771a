"""`init`: the migration that prepares a table for search. Nothing in it needs the extension."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql

from pgcontext_engine.errors import bad_column, bad_state, invalid
from pgcontext_engine.session import identifier
from pgcontext_engine.sources import catalog, datatypes, vectors, words
from pgcontext_engine.sources.catalog import Table

from .database.session import ClientSession
from .database.tables import find_table

MOST_DIMENSIONS_IN_AN_INDEX = 2000
MOST_NAME_BYTES = 63
FACTS = """
    SELECT relrowsecurity,
           ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''),
           (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'),
           EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector'),
           relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
    FROM pg_class c WHERE oid = %s"""
# BEFORE triggers whose WHEN has NEW.*. PostgreSQL lets a generated column be added beside one,
# but then cannot restore the table's dump.
WHOLE_ROW_TRIGGERS = """
    SELECT tgname FROM pg_trigger
    WHERE (tgrelid = %(oid)s OR tgrelid IN (SELECT relid FROM pg_partition_tree(%(oid)s::oid)))
      AND tgtype & 2 = 2 AND tgqual::text ~ ':varno 2 :varattno 0 '"""
TYPE = "SELECT pg_catalog.format_type(%s::oid, %s::int)"

OPENING = """\
-- This prepares a table for pgcontext-rerank, in one transaction.
--
-- It holds an ACCESS EXCLUSIVE lock on the table until it commits, so nobody can read or write
-- the table meanwhile. Adding the words column rewrites every row, which takes about as long as
-- copying the table. It gives up if the lock is not free within five seconds.
--
-- A role that has SELECT on only some of the table's columns will need it on the new ones too.
BEGIN;
SET LOCAL lock_timeout = '5s';"""
NOTHING_TO_DO = "-- The table is prepared already, so there is nothing to do."
WORDS = """\
-- Each row's words, for keyword search. The text is folded so that accents, ligatures, parts of
-- codes, Chinese and Japanese are found. The comment tells a search to fold its question alike.
ALTER TABLE {table} ADD {column} tsvector GENERATED ALWAYS AS (
    {parsed}
) STORED;
COMMENT ON COLUMN {table}.{column} IS
    {comment};"""
RESET = """\
-- An edit sets the vector to NULL, so that the old text's is never used. A program that makes
-- its own vectors may write the new one in the same UPDATE.
CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS
    {body};
CREATE TRIGGER {trigger} BEFORE UPDATE ON {table} FOR EACH ROW
    WHEN (({changed})
      AND (NEW.{model} IS NOT NULL OR NEW.{column}::text = OLD.{column}::text))
    EXECUTE FUNCTION {function}();
ALTER TABLE {table} ENABLE ALWAYS TRIGGER {trigger};"""
# Unlike an UPDATE, this reaches every row whatever the policies, and fires no trigger.
FORGET = """\
-- The vectors that `embed` wrote may be of another text. Any that you wrote yourself stay.
ALTER TABLE {table} ALTER {column} TYPE {type} USING CASE WHEN {model} IS NULL THEN {column} END,
    ALTER {model} TYPE text USING NULL;"""
NO_INDEX_UNDER_A_POLICY = """\
-- The table has row-level security. Under a policy a search compares every vector that the
-- caller may read, so there is no index on them."""
WITHOUT_PGVECTOR = """\
-- This database lacks pgvector, so the vectors are a real[], which suits a few thousand rows
-- for each caller."""


@dataclass(frozen=True)
class Wishes:
    table: str
    text_columns: list[str]
    language: str | None
    dimensions: int | None
    vector_column: str


class Migration:
    def __init__(self, connection: psycopg.Connection[Any], wishes: Wishes) -> None:
        self._connection, self._session = connection, ClientSession.on(connection)
        self._wishes = wishes
        self._table = self._find_table()
        facts = connection.execute(FACTS, [self._table.oid]).fetchall()[0]
        self._has_policies, generated, self._pgvector_schema, self._could_have_pgvector = facts[:4]
        self._has_heirs = facts[4]
        for name in wishes.text_columns:
            datatypes.require_text(self._session, name, self._table.pin(name))
            if name in generated:
                hint = "Name the columns that it is made from."
                raise bad_column(f'column "{name}" is itself generated', hint)

    def text(self) -> str:
        steps = [*self._words(), *self._vectors()]
        return "\n\n".join([OPENING, *steps, "COMMIT;"]) if steps else NOTHING_TO_DO

    def _find_table(self) -> Table:
        table = find_table(self._session, self._wishes.table)
        if table.kind not in catalog.TABLE_KINDS:
            raise invalid(f"{table.title} is not a table", "Prepare the table that holds the text.")
        return table

    def _words(self) -> Iterator[str]:
        table, wishes, column = self._table, self._wishes, words.DEFAULT_COLUMN
        made = words.made(self._session, table, column)
        language = wishes.language and words.full_name(self._session, wishes.language)
        recipe = words.new_recipe(
            self._session, language or (made.recipe.language if made else None)
        )
        if made == words.Made(recipe, set(wishes.text_columns)):
            return
        if column in table.columns:
            if not made:
                raise bad_column(
                    f'{table.title} has a column "{column}" that is not known to be from init',
                    "Drop it or rename it.",
                )
            yield f"-- These words are of another text or language.\nALTER TABLE {table.sql} DROP {column};"
        asked = {"oid": table.oid}
        if trigger := self._connection.execute(WHOLE_ROW_TRIGGERS, asked).fetchone():
            raise bad_state(
                f'the WHEN of trigger "{trigger[0]}" has NEW.*, which cannot go with a generated column',
                "Have it compare the columns by name.",
            )
        parsed = (self._parsed(recipe.language, steps) for steps in recipe.foldings())
        yield WORDS.format(
            table=table.sql,
            column=column,
            parsed="\n    || ".join(parsed),
            comment=self._literal(recipe.comment),
        )

    def _parsed(self, language: str, steps: words.Steps) -> str:
        joined = " || chr(10) || ".join(
            f"coalesce({identifier(each)}::text, '')" for each in self._wishes.text_columns
        )
        lines = [
            f"to_tsvector({self._literal(language)},",
            "".join(f"{function}(" for function, _ in reversed(steps)),
            f'({joined}) COLLATE "C",',
            *(f"{arguments})," for _, arguments in steps),
        ]
        return "\n        ".join(lines).removesuffix(",") + ")"

    def _vectors(self) -> Iterator[str]:
        table, dimensions, name = self._table, self._wishes.dimensions, self._wishes.vector_column
        column, model = identifier(name), identifier(vectors.model_column(name))
        facts, pin = vectors.facts(self._session, table, name), table.columns.get(name)
        is_own = name != vectors.DEFAULT_COLUMN
        if dimensions is None and not (pin and (facts.is_marked or is_own)):
            if is_own:
                raise bad_column(
                    f'{table.title} has no column "{name}"', "Give --dimensions to add it."
                )
            return
        is_resized = bool(pin and dimensions and pin.typmod not in (-1, dimensions))
        self._check_vector_column(is_resized)
        is_kept_up = facts.is_marked and set(facts.reset_by) == set(self._wishes.text_columns)
        if is_kept_up and pin and not is_resized:
            return
        if facts.is_marked:
            yield f"DROP TRIGGER IF EXISTS {identifier(vectors.trigger_name(name))} ON {table.sql};"
        if is_resized:
            yield f"-- These vectors have other dimensions.\nALTER TABLE {table.sql} DROP {column};"
        is_new = is_resized or not pin
        if is_new and dimensions:
            yield self._add_vector_column(column, dimensions)
        elif pin and facts.is_marked:
            ((kind,),) = self._connection.execute(TYPE, [pin.type_oid, pin.typmod]).fetchall()
            yield FORGET.format(table=table.sql, column=column, type=kind, model=model)
        if not facts.is_marked:
            yield (
                f"-- Which model each vector is from.\nALTER TABLE {table.sql} ADD {model} text;\n"
                f"CREATE INDEX ON {table.sql} ({model});"
            )
        if is_new or not facts.is_marked:
            queue = f"CREATE INDEX ON {table.sql} ((true)) WHERE {column} IS NULL;"
            yield f"-- The rows that wait for `pgcontext-rerank embed`.\n{queue}"
        yield self._reset(column, model)

    def _check_vector_column(self, is_resized: bool) -> None:
        table, name = self._table, self._wishes.vector_column
        if self._has_heirs:
            raise invalid(
                f"other tables inherit from {table.title}, and its trigger would not see their rows",
                "Leave out --dimensions, or use declarative partitioning.",
            )
        pin = table.columns.get(name)
        if pin and not vectors.holds_vectors(datatypes.of_column(self._session, pin)):
            raise bad_column(f'column "{name}" does not hold vectors', "Name another.")
        if is_resized and name != vectors.DEFAULT_COLUMN:
            raise invalid(f'column "{name}" has other dimensions', "Give its own, or change it.")

    def _add_vector_column(self, column: str, dimensions: int) -> str:
        table, schema = self._table.sql, self._pgvector_schema
        if schema is None:
            advice = (
                " For more, CREATE EXTENSION vector first." if self._could_have_pgvector else ""
            )
            return f"{WITHOUT_PGVECTOR}{advice}\nALTER TABLE {table} ADD {column} real[];"
        lines = [
            "-- Each row's vector.",
            f"ALTER TABLE {table} ADD {column} {schema}.vector({dimensions});",
        ]
        if self._has_policies:
            lines.append(NO_INDEX_UNDER_A_POLICY)
        elif dimensions <= MOST_DIMENSIONS_IN_AN_INDEX:
            lines.append(
                f"CREATE INDEX ON {table} USING hnsw ({column} {schema}.vector_cosine_ops);"
            )
        return "\n".join(lines)

    def _reset(self, column: str, model: str) -> str:
        table, name = self._table, self._wishes.vector_column
        function = f"{table.name}_reset_{name}"
        if len(function.encode()) > MOST_NAME_BYTES:  # Cut short, it could be another table's.
            function = f"reset_vector_{hashlib.sha256(function.encode()).hexdigest()[:16]}"
        changed = (
            f'OLD.{each}::text COLLATE "C" IS DISTINCT FROM NEW.{each}::text'
            for each in map(identifier, self._wishes.text_columns)
        )
        return RESET.format(
            function=identifier(table.schema, function),
            body=self._literal(f"BEGIN NEW.{column} := NULL; NEW.{model} := NULL; RETURN NEW; END"),
            trigger=identifier(vectors.trigger_name(name)),
            table=table.sql,
            column=column,
            model=model,
            changed="\n        OR ".join(changed),
        )

    def _literal(self, text: str) -> str:
        return sql.Literal(text).as_string(self._connection).strip()
