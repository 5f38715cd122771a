"""The migration steps that add the vector column, and the trigger that clears stale vectors."""

import hashlib
from collections.abc import Iterator

from pgcontext_engine.errors import bad_column, invalid
from pgcontext_engine.session import identifier
from pgcontext_engine.storage import vector_column as vectors

from .target import Target

MAX_INDEXED_DIMENSIONS = 2000
MAX_NAME_BYTES = 63
RLS_AND_PGVECTOR = """
    SELECT relrowsecurity,
           (SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'),
           EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector')
    FROM pg_class WHERE oid = %s"""
CHILD_TABLES = "SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhparent WHERE c.oid = %s AND relkind = 'r'"
# The functions of the triggers that mention a column.
TRIGGERS = """
    SELECT DISTINCT tgname::text, prosrc FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
    JOIN pg_depend ON (classid, objid) = (t.tableoid, t.oid)
    WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, %s::oid, %s::int)"""
# Whoever owns a trigger's function can run code as each role that edits the table.
IS_REUSABLE = """
    SELECT prosrc = %s AND NOT prosecdef AND (proowner = relowner OR pg_get_userbyid(proowner) = current_user)
    FROM pg_proc JOIN pg_class c ON relnamespace = pronamespace
    WHERE c.oid = %s AND proname = %s AND pronargs = 0"""
HAS_OWN_INDEX = """
    SELECT FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
    WHERE indrelid = %s AND attname = %s AND indnatts = 1"""
TYPE = "SELECT pg_catalog.format_type(%s::oid, %s::int)"

RESET_FUNCTION = "CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql AS\n    {body};"
RESET_TRIGGER = """\
-- An edit sets the vector to NULL, so that the old text's is never used. A program that makes
-- its own vectors may write the new one in the same UPDATE.
CREATE TRIGGER {trigger} BEFORE UPDATE ON {table} FOR EACH ROW
    WHEN (({changed})
      AND (NEW.{model} IS NOT NULL OR NEW.{column}::text = OLD.{column}::text))
    EXECUTE FUNCTION {function}();
ALTER TABLE {table} ENABLE ALWAYS TRIGGER {trigger};"""
# Unlike an UPDATE, this reaches every row whatever the policies, and fires no trigger.
CLEAR_VECTORS = """\
-- The vectors that `embed` wrote may be of another text or size. Any that you wrote yourself stay,
-- and if one of them has other dimensions, this fails.
ALTER TABLE {table} ALTER {column} TYPE {type} USING CASE WHEN {model} IS NULL THEN {column} END,
    ALTER {model} TYPE text USING NULL;"""
NO_INDEX_UNDER_A_POLICY = """\
-- The table has row-level security. Under a policy a search compares every vector that the
-- caller may read, so there is no index on them."""
WITHOUT_PGVECTOR = """\
-- This database lacks pgvector, so the vectors are a real[], which suits a few thousand rows
-- for each caller."""


def steps(target: Target) -> Iterator[str]:
    table, dimensions, given = target.table, target.dimensions, target.vector_column
    name = given or vectors.DEFAULT_NAME
    column, model = identifier(name), identifier(vectors.model_column(name))
    info, snapshot = vectors.describe(target.session, table, name), table.columns.get(name)
    old_name = _name_in_trigger(target, snapshot.attnum) if snapshot else None
    is_prepared = bool(old_name) or info.has_queue_index
    if not (dimensions or given or is_prepared):
        return
    if not (dimensions or snapshot):
        raise bad_column(f'{table.title} has no column "{name}"', "Give --dimensions to add it.")
    is_resized = bool(snapshot and dimensions and snapshot.typmod not in (-1, dimensions))
    _check(target, name, is_prepared, is_resized)
    has_model_column = vectors.model_column(name) in table.columns
    old_model = vectors.model_column(old_name or name)
    # After a rename, init's model column still has the old name, unless it was renamed too.
    is_user_column = old_model != vectors.model_column(name) and old_model in table.columns
    # Without the trigger, only the two indexes show that the model column is init's.
    is_from_init = old_name or (is_prepared and target.rows(HAS_OWN_INDEX, table.oid, old_model))
    if has_model_column and (is_user_column or not is_from_init):
        raise bad_column(
            f'{table.title} has a column "{vectors.model_column(name)}" that init did not add',
            "init needs that name. Rename the column, or leave out --dimensions and --vector-column.",
        )
    if has_model_column and not is_resized and {*info.reset_by} == {*target.text_columns}:
        return
    if old_name:
        yield f"DROP TRIGGER {identifier(vectors.trigger_name(old_name))} ON {table.sql};"
    if old_name and not has_model_column and old_model in table.columns:
        yield f"ALTER TABLE {table.sql} RENAME {identifier(old_model)} TO {model};"
        has_model_column = True
    if not snapshot:
        assert dimensions
        yield _add_column(target, column, dimensions)
    if not has_model_column:
        yield (
            f"-- Which model each vector is from.\nALTER TABLE {table.sql} ADD {model} text;\n"
            f"CREATE INDEX ON {table.sql} ({model});"
        )
    if snapshot and (has_model_column or is_resized):
        typmod = dimensions if is_resized else snapshot.typmod
        ((kind,),) = target.rows(TYPE, snapshot.type_oid, typmod)
        yield CLEAR_VECTORS.format(table=table.sql, column=column, type=kind, model=model)
    if not info.has_queue_index:
        queue = f"CREATE INDEX ON {table.sql} ((true)) WHERE {column} IS NULL;"
        yield f"-- The rows that wait for `pgcontext-rerank embed`.\n{queue}"
    yield from _reset_trigger(target, name)


def _check(target: Target, name: str, is_prepared: bool, is_resized: bool) -> None:
    table = target.table
    if target.rows(CHILD_TABLES, table.oid):
        raise invalid(
            f"other tables inherit from {table.title}, and its trigger would not see their rows",
            "Leave out --dimensions, or use declarative partitioning.",
        )
    snapshot = table.columns.get(name)
    if snapshot and not vectors.holds_vectors(target.session, table, name):
        hint = "Name another in --vector-column."
        raise bad_column(f'column "{name}" does not hold vectors', hint)
    if snapshot and not (is_prepared or target.vector_column):
        raise bad_column(
            f'{table.title} has a column "{name}" that init did not add',
            "Name a new column in --vector-column, or that one to have `embed` fill it.",
        )
    if is_resized and target.vector_column:
        raise invalid(f'column "{name}" has other dimensions', "Match them, or alter the column.")


def _name_in_trigger(target: Target, attnum: int) -> str | None:
    """Return the name that the column had when init gave it a trigger, if init did."""
    for trigger, body in target.rows(TRIGGERS, target.table.oid, attnum):
        name = trigger.removeprefix(vectors.trigger_name(""))
        if body == _function_body(name):
            return str(name)
    return None


def _add_column(target: Target, column: str, dimensions: int) -> str:
    table = target.table.sql
    ((has_policies, schema, is_available),) = target.rows(RLS_AND_PGVECTOR, target.table.oid)
    if schema is None:
        advice = " For more, CREATE EXTENSION vector first." if is_available else ""
        return f"{WITHOUT_PGVECTOR}{advice}\nALTER TABLE {table} ADD {column} real[];"
    lines = [
        "-- Each row's vector.",
        f"ALTER TABLE {table} ADD {column} {schema}.vector({dimensions});",
    ]
    if has_policies:
        lines.append(NO_INDEX_UNDER_A_POLICY)
    elif dimensions <= MAX_INDEXED_DIMENSIONS:
        lines.append(f"CREATE INDEX ON {table} USING hnsw ({column} {schema}.vector_cosine_ops);")
    return "\n".join(lines)


def _reset_trigger(target: Target, name: str) -> Iterator[str]:
    """Yield the trigger, and its function unless an identical one exists. Never replace one."""
    table, body = target.table, _function_body(name)
    function = f"{table.name}_reset_{name}"
    while True:
        if len(function.encode()) > MAX_NAME_BYTES:  # Truncated, it could collide with another.
            function = f"reset_vector_{hashlib.sha256(function.encode()).hexdigest()[:16]}"
        existing = target.rows(IS_REUSABLE, body, table.oid, function)
        if existing != [(False,)]:
            break
        function += "_new"
    function = identifier(table.schema, function)
    if not existing:
        yield RESET_FUNCTION.format(function=function, body=target.literal(body))
    changed = (
        f'OLD.{each}::text COLLATE "C" IS DISTINCT FROM NEW.{each}::text'
        for each in map(identifier, target.text_columns)
    )
    yield RESET_TRIGGER.format(
        function=function,
        trigger=identifier(vectors.trigger_name(name)),
        table=table.sql,
        column=identifier(name),
        model=identifier(vectors.model_column(name)),
        changed="\n        OR ".join(changed),
    )


def _function_body(name: str) -> str:
    column, model = identifier(name), identifier(vectors.model_column(name))
    return f"BEGIN NEW.{column} := NULL; NEW.{model} := NULL; RETURN NEW; END"
