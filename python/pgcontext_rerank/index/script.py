"""The migrations that `init` prints. They have no BEGIN or COMMIT, so they fit in a tool's transaction."""

from typing import Any, NamedTuple

from pgcontext_engine.errors import bad_state, denied
from pgcontext_engine.storage import analyzer as analyzers

from . import older_columns
from .target import VIEWS, Place, Target
from .templates import about_index, about_place, about_vectors, render

HEADER = """\
-- This makes a search index for pgcontext-rerank. Run it in one transaction, as with psql -1.
--
-- It reads no row, and the table gains only triggers. Afterwards, `pgcontext-rerank init --apply`
-- or `embed` indexes the rows that are there now. Until then, a search reads their text."""
NOTHING_TO_DO = "-- The table has its index already, so there is nothing to change."
NOTHING_TO_DROP = "-- The table has no index, so there is nothing to drop."
PUBLICATIONS = """
    SELECT pubname::text FROM pg_publication p WHERE puballtables OR EXISTS (
        SELECT FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid
        WHERE pnpubid = p.oid AND nspname = $1::name)"""
IS_VALID = "SELECT FROM pg_index WHERE indexrelid = to_regclass($1::text) AND indisvalid"
TYPE_NAME = "SELECT format_type($1::text::regtype, -1) AS name"


class IndexOptions(NamedTuple):
    text_columns: list[str]
    #: These two keep their current values if they are None.
    language: str | None
    dimensions: int | None
    #: An existing schema for a new index.
    schema: str | None
    allow_published: bool


def create(target: Target, options: IndexOptions) -> str:
    """Return the SQL that makes the index, or that brings the existing one up to these options."""
    session, index, existing = target.session, target.index, target.existing
    target.check_indexable(options.text_columns)
    language = options.language and analyzers.canonical_language(session, options.language)
    language = language or (index.analyzer.language if index else older_columns.language(target))
    analyzer = analyzers.current(session, language)
    variables = about_index(target, options.text_columns, analyzer)
    sizes = {*(index.dimensions if index else []), *filter(None, [options.dimensions])}
    variables |= about_vectors(target, sorted(sizes))
    if existing and existing["is_mine"]:
        variables |= about_place(target, Place(existing["schema"], existing["prefix"]))
        if index and (index.text_columns, index.analyzer) == (options.text_columns, analyzer):
            steps = _repair(target, variables)
        else:
            steps = _rebuild(target, variables)
    else:
        steps = _first_build(target, options, variables)
    return "\n\n".join(
        [*([HEADER, *steps] if steps else [NOTHING_TO_DO]), *older_columns.advice(target)]
    )


def drop(target: Target) -> str:
    existing = target.existing
    if existing is None:
        return NOTHING_TO_DROP
    if not existing["is_mine"]:
        hint = "Run this as a superuser, or as a role that has the rights of both owners."
        raise denied(f"the index of {target.table.title} belongs to a former owner", hint)
    variables = about_place(target, Place(existing["schema"], existing["prefix"]))
    return "\n\n".join(_drop(target, variables, keeps_vectors=False, drops_schema=True))


def missing_hnsw(target: Target) -> list[str]:
    """Return the statements that add any missing HNSW index. They cannot run in a transaction."""
    assert target.index
    place = Place(target.index.schema, target.index.prefix)
    variables = about_place(target, place) | about_vectors(target, target.index.dimensions)
    statements = []
    for size in variables["ann_dimensions"]:
        name = f"{place.sql}hnsw_{size}"
        if not target.rows(IS_VALID, "text", name):
            # A build that was killed leaves an invalid one.
            statements.append(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
            statements.append(render("hnsw", variables, size=size, concurrently=True))
    return statements


def _first_build(target: Target, options: IndexOptions, variables: dict[str, Any]) -> list[str]:
    place, has_remains = target.free_place(options.schema)
    for row in [] if options.allow_published else target.rows(PUBLICATIONS, "name", place.schema):
        raise bad_state(
            f'publication "{row["pubname"]}" would take in the index, and halt each subscriber that lacks it',
            "Run the same init on each subscriber first. Then run it here with --allow-published.",
        )
    variables |= about_place(target, place)
    steps = []
    if has_remains:
        remains = render(
            "drop", variables, drops_triggers=False, keeps_vectors=False, drops_schema=True
        )
        steps.append(f"-- This index is of a table that has been dropped.\n{remains}")
    steps += _objects(variables, creates_schema=True, creates_vectors=True)
    if old := target.index:
        place = Place(old.schema, old.prefix)
        steps.append(render("takeover", variables, old=place.sql, models=old.filled_models))
    return [*steps, *_triggers(target, variables)]


def _rebuild(target: Target, variables: dict[str, Any]) -> list[str]:
    """Make the index again. Its vectors stay, since some chunks may be the same."""
    assert target.existing
    key_types = [
        target.rows(TYPE_NAME, "text", each.name)[0]["name"] for each in target.key().types
    ]
    keeps_vectors = key_types == target.existing["key_types"]
    return [
        *_drop(target, variables, keeps_vectors=keeps_vectors, drops_schema=False),
        *_objects(variables, creates_schema=False, creates_vectors=not keeps_vectors),
        render("triggers", variables),
    ]


def _repair(target: Target, variables: dict[str, Any]) -> list[str]:
    assert target.index and target.existing
    steps = []
    has_unused_size = variables["ann_dimensions"] and missing_hnsw(target)
    if variables["dimensions"] != target.index.dimensions or has_unused_size:
        steps.append(render("info", variables))
    writers, existing = render("writers", variables), target.existing
    if not all(
        body in writers for body in existing["bodies"]
    ):  # Something that they name has been renamed.
        steps.append(writers)
    if not (existing["has_table_owner"] and existing["has_row_security"]):
        steps += [_lock_all(target, variables), render("privileges", variables, is_new=False)]
    elif not existing["has_grants"]:
        steps.append(render("grants", variables))
    return steps if target.has_all_triggers else [*steps, *_triggers(target, variables)]


def _objects(variables: dict[str, Any], **options: bool) -> list[str]:
    names = "tables", "chunker", "writers", "views", "info", "privileges"
    steps = [render(name, variables, is_new=True, **options) for name in names]
    sizes = variables["ann_dimensions"] if options["creates_vectors"] else []
    return [*steps, *(render("hnsw", variables, size=each, concurrently=False) for each in sizes)]


def _triggers(target: Target, variables: dict[str, Any]) -> list[str]:
    lock = render("lock", variables, locked=[target.table.sql], lock_mode="SHARE ROW EXCLUSIVE")
    return [lock, render("triggers", variables)]


def _drop(target: Target, variables: dict[str, Any], **options: bool) -> list[str]:
    return [_lock_all(target, variables), render("drop", variables, drops_triggers=True, **options)]


def _lock_all(target: Target, variables: dict[str, Any]) -> str:
    # Locking a view locks its tables too. Without its triggers, an index may have lost views as well.
    views = [variables["p"] + each for each in VIEWS if target.index]
    return render(
        "lock", variables, locked=[*views, target.table.sql], lock_mode="ACCESS EXCLUSIVE"
    )
