"""The steps that add each row's vector, and the trigger that keeps it true to the text."""

import hashlib
from collections.abc import Iterator

from pgcontext_engine.errors import bad_column, invalid
from pgcontext_engine.session import identifier
from pgcontext_engine.sources import datatypes, vectors

from .target import Target

MOST_DIMENSIONS_IN_AN_INDEX = 2000
MOST_NAME_BYTES = 63
FACTS = """
    SELECT relrowsecurity,
           (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'),
           EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector')
    FROM pg_class WHERE oid = %s"""
HEIRS = "SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhparent WHERE c.oid = %s AND relkind = 'r'"
# The names of the triggers that mention a column.
TRIGGERS_ON = """
    SELECT DISTINCT tgname::text FROM pg_trigger t JOIN pg_depend ON (classid, objid) = (t.tableoid, t.oid)
    WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, %s::oid, %s::int)"""
# Whoever owns a trigger's function can run code as each role that edits the table.
STRANGERS_FUNCTIONS = """
    SELECT FROM pg_proc JOIN pg_class c ON relnamespace = pronamespace
    WHERE c.oid = %s AND proname = %s AND pronargs = 0
      AND proowner <> relowner AND pg_get_userbyid(proowner) <> current_user"""
TYPE = "SELECT pg_catalog.format_type(%s::oid, %s::int)"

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


def steps(target: Target) -> Iterator[str]:
    table, dimensions, name = target.table, target.wishes.dimensions, target.wishes.vector_column
    column, model = identifier(name), identifier(vectors.model_column(name))
    facts, pin = vectors.facts(target.session, table, name), table.columns.get(name)
    is_own = name != vectors.DEFAULT_COLUMN
    former = _name_in_its_trigger(target, pin.attnum) if pin else None
    if dimensions is None and not (pin and (facts.is_marked or is_own or former)):
        if is_own:
            raise bad_column(
                f'{table.title} has no column "{name}"', "Give --dimensions to add it."
            )
        return
    is_resized = bool(pin and dimensions and pin.typmod not in (-1, dimensions))
    _check(target, is_resized)
    is_kept_up = facts.is_marked and set(facts.reset_by) == set(target.wishes.text_columns)
    if is_kept_up and pin and not is_resized:
        return
    is_marked = facts.is_marked
    if former or is_marked:
        for each in dict.fromkeys([former or name, name]):
            yield f"DROP TRIGGER IF EXISTS {identifier(vectors.trigger_name(each))} ON {table.sql};"
    if former and not is_marked and (marks := vectors.model_column(former)) in table.columns:
        yield f"ALTER TABLE {table.sql} RENAME {identifier(marks)} TO {model};"
        is_marked = True
    if is_resized:
        yield f"-- These vectors have other dimensions.\nALTER TABLE {table.sql} DROP {column};"
    is_new = is_resized or not pin
    if is_new and dimensions:
        yield _add(target, column, dimensions)
    elif pin and is_marked:
        ((kind,),) = target.rows(TYPE, pin.type_oid, pin.typmod)
        yield FORGET.format(table=table.sql, column=column, type=kind, model=model)
    if not is_marked:
        yield (
            f"-- Which model each vector is from.\nALTER TABLE {table.sql} ADD {model} text;\n"
            f"CREATE INDEX ON {table.sql} ({model});"
        )
    if is_new or not is_marked:
        queue = f"CREATE INDEX ON {table.sql} ((true)) WHERE {column} IS NULL;"
        yield f"-- The rows that wait for `pgcontext-rerank embed`.\n{queue}"
    yield _reset(target, column, model)


def _check(target: Target, is_resized: bool) -> None:
    table, name = target.table, target.wishes.vector_column
    if target.rows(HEIRS, table.oid):
        raise invalid(
            f"other tables inherit from {table.title}, and its trigger would not see their rows",
            "Leave out --dimensions, or use declarative partitioning.",
        )
    pin = table.columns.get(name)
    if pin and not vectors.holds_vectors(datatypes.of_column(target.session, pin)):
        raise bad_column(f'column "{name}" does not hold vectors', "Name another.")
    if is_resized and name != vectors.DEFAULT_COLUMN:
        raise invalid(f'column "{name}" has other dimensions', "Give its own, or change it.")


def _name_in_its_trigger(target: Target, attnum: int) -> str | None:
    """The column may have been renamed since it got its trigger, which then fails."""
    prefix, found = vectors.trigger_name(""), target.rows(TRIGGERS_ON, target.table.oid, attnum)
    return next((each.removeprefix(prefix) for (each,) in found if each.startswith(prefix)), None)


def _add(target: Target, column: str, dimensions: int) -> str:
    table = target.table.sql
    ((has_policies, schema, could_have_pgvector),) = target.rows(FACTS, target.table.oid)
    if schema is None:
        advice = " For more, CREATE EXTENSION vector first." if could_have_pgvector else ""
        return f"{WITHOUT_PGVECTOR}{advice}\nALTER TABLE {table} ADD {column} real[];"
    lines = [
        "-- Each row's vector.",
        f"ALTER TABLE {table} ADD {column} {schema}.vector({dimensions});",
    ]
    if has_policies:
        lines.append(NO_INDEX_UNDER_A_POLICY)
    elif dimensions <= MOST_DIMENSIONS_IN_AN_INDEX:
        lines.append(f"CREATE INDEX ON {table} USING hnsw ({column} {schema}.vector_cosine_ops);")
    return "\n".join(lines)


def _reset(target: Target, column: str, model: str) -> str:
    changed = (
        f'OLD.{each}::text COLLATE "C" IS DISTINCT FROM NEW.{each}::text'
        for each in map(identifier, target.wishes.text_columns)
    )
    return RESET.format(
        function=identifier(target.table.schema, _function_name(target)),
        body=target.literal(f"BEGIN NEW.{column} := NULL; NEW.{model} := NULL; RETURN NEW; END"),
        trigger=identifier(vectors.trigger_name(target.wishes.vector_column)),
        table=target.table.sql,
        column=column,
        model=model,
        changed="\n        OR ".join(changed),
    )


def _function_name(target: Target) -> str:
    name = f"{target.table.name}_reset_{target.wishes.vector_column}"
    while True:
        if len(name.encode()) > MOST_NAME_BYTES:  # Cut short, it could be another table's.
            name = f"reset_vector_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        if not target.rows(STRANGERS_FUNCTIONS, target.table.oid, name):
            return name
        name += "_new"
