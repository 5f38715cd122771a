"""The migrations that `init` prints. They have no BEGIN or COMMIT, so they fit in a tool's transaction."""

import re
from functools import partial
from typing import Any, NamedTuple

from pgcontext_engine.analysis import analyzer as analyzers
from pgcontext_engine.errors import bad_state, denied
from pgcontext_engine.sources import citus, tenants

from .. import presets
from . import legacy_columns, registrations
from .target import IndexLocation, Target
from .templates import index_variables, location_variables, render, vector_variables

HEADER = """\
-- This makes a search index for pgcontext-rerank. Run it in one transaction, as with psql -1.
--
-- It reads no row, and the table gains only triggers. Afterwards, `pgcontext-rerank init --apply`
-- or `embed` indexes the rows that are there now. Until then, a search reads their text."""
NOTHING_TO_DO = "-- The table has its index already, so there is nothing to change."
NOTHING_TO_DROP = "-- The table has no index, so there is nothing to drop."
DROPS_TENANT = "-- The index had a tenant column. To build it again, give --tenant-column again."
ON_CITUS = """\
-- Citus calls a trigger unsafe because it could write to another shard. These write only to their own.
SET LOCAL citus.enable_unsafe_triggers = on;
SET LOCAL citus.multi_shard_modify_mode = 'sequential';"""
STATEMENT = re.compile(
    r"""(?:--[^\n]*|'[^']*'|"[^"]*"|(\$\w*\$).*?\1|[^;])+(?P<end>;)?""", re.DOTALL
)
PUBLICATIONS = """
    SELECT pubname::text FROM pg_publication p WHERE puballtables OR EXISTS (
        SELECT FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid
        WHERE pnpubid = p.oid AND nspname = $1::name)"""
IS_VALID = "SELECT FROM pg_index WHERE indexrelid = to_regclass($1::text) AND indisvalid"
TYPE_NAME = "SELECT format_type($1::text::regtype, -1) AS name"


class IndexOptions(NamedTuple):
    text_columns: list[str]
    #: These four keep their current values if they are None.
    language: str | None
    tenant_column: str | None
    dimensions: int | None
    #: The name of a preset.
    models: str | None
    #: An existing schema for a new index.
    schema: str | None
    allow_published: bool


def create(target: Target, options: IndexOptions) -> str:
    """Return the SQL that makes the index, or that brings the existing one up to these options."""
    session, index, existing = target.session, target.index, target.existing
    target.check_indexable(options.text_columns)
    language = options.language and analyzers.canonical_language(session, options.language)
    language = language or (index.analyzer.language if index else legacy_columns.language(target))
    analyzer = analyzers.current(session, language)
    tenant_column = options.tenant_column or tenants.indexed_column(session, target.table)
    if target.distribution:
        tenant_column = tenant_column or target.distribution.column
        citus.require_tenant_column(target.table, target.distribution, tenant_column or "")
    variables = index_variables(target, options.text_columns, tenant_column, analyzer)
    new_preset = None if options.models == presets.NONE else options.models
    variables["preset"] = new_preset if options.models else index and index.preset
    sizes = {*(index.dimensions if index else []), *filter(None, [options.dimensions])}
    sizes |= {presets.get(new_preset).dimensions} if new_preset else set()
    variables |= vector_variables(target, sorted(sizes), bool(tenant_column))
    if existing and existing["is_mine"]:
        if options.schema not in (None, existing["schema"]):
            hint = "Leave out --schema, or run `init --drop` first."
            raise bad_state(f'the index is already in schema "{existing["schema"]}"', hint)
        variables |= location_variables(target, target.existing_location)
        wanted = options.text_columns, tenant_column, analyzer
        if (
            index
            and (index.text_columns, index.tenant_column, index.analyzer._replace(function=None))
            == wanted
        ):
            steps = _repair(target, variables)
        else:
            steps = _rebuild(target, variables)
    else:
        steps = _first_build(target, options, variables)
    steps = _for_citus(target, steps)
    return "\n\n".join(
        [*([HEADER, *steps] if steps else [NOTHING_TO_DO]), *legacy_columns.advice(target)]
    )


def drop(target: Target) -> str:
    existing = target.existing
    if existing is None:
        return NOTHING_TO_DROP
    if not existing["is_mine"]:
        hint = "Run this as a superuser, or as a role that has the rights of both owners."
        raise denied(f"the index of {target.table.title} belongs to a former owner", hint)
    variables = location_variables(target, target.existing_location)
    steps = _for_citus(target, _drop(target, variables, keeps_vectors=False, drops_schema=True))
    if column := tenants.indexed_column(target.session, target.table):
        steps = [*registrations.keep_tenant_column(target, column), *steps, DROPS_TENANT]
    return "\n\n".join(steps)


def statements(migration: str) -> list[str]:
    """Split a migration into its statements, since Citus takes only one at a time."""
    return [each[0] for each in STATEMENT.finditer(migration) if each["end"]]


def missing_indexes(target: Target) -> list[str]:
    """Return the statements that add any missing index of its tables. They cannot run in a transaction."""
    index = target.index
    assert index
    location = IndexLocation(index.schema, index.prefix)
    variables = location_variables(target, location)
    variables |= index_variables(target, index.text_columns, index.tenant_column, index.analyzer)
    variables |= vector_variables(target, index.dimensions, bool(index.tenant_column))
    steps = []
    for name, create in _indexes(target, variables, concurrently="CONCURRENTLY ").items():
        if not target.rows(IS_VALID, "text", location.sql + name):
            # A build that was killed leaves an invalid one.
            steps += [
                f"DROP INDEX CONCURRENTLY IF EXISTS {location.sql}{name}",
                *statements(create),
            ]
    return [each.strip() for each in steps]


def _indexes(target: Target, variables: dict[str, Any], concurrently: str = "") -> dict[str, str]:
    """Return the SQL for each index that speeds up a search, by its name. Most cannot be used under a policy."""
    create = partial(render, variables=variables, concurrently=concurrently)
    names = [] if target.distribution else ["by_sample_rank"]
    names += [] if target.has_row_security or target.distribution else ["by_word"]
    by_size = {f"hnsw_{size}": create("hnsw", size=size) for size in variables["ann_dimensions"]}
    return {name: create(name) for name in names} | by_size


def _for_citus(target: Target, steps: list[str]) -> list[str]:
    return [ON_CITUS, *steps] if steps and target.distribution else steps


def _first_build(target: Target, options: IndexOptions, variables: dict[str, Any]) -> list[str]:
    location, has_remains = target.free_location(options.schema)
    publications = (
        [] if options.allow_published else target.rows(PUBLICATIONS, "name", location.schema)
    )
    for row in publications:
        raise bad_state(
            f'publication "{row["pubname"]}" would take in the index, and halt each subscriber that lacks it',
            "Run the same init on each subscriber first. Then run it here with --allow-published.",
        )
    variables |= location_variables(target, location)
    steps = []
    if has_remains:
        remains = render("drop", variables, keeps_vectors=False, drops_schema=True)
        steps.append(
            f"-- This index is of a table that has been dropped, or made again.\n{remains}"
        )
    steps += _objects(target, variables, creates_schema=True, creates_vectors=True)
    if (old := target.index) and old.key.names == variables["key"].names:
        location = IndexLocation(old.schema, old.prefix)
        steps.append(render("takeover", variables, old=location.sql, models=old.filled_models))
    return [*steps, *_triggers(target, variables)]


def _rebuild(target: Target, variables: dict[str, Any]) -> list[str]:
    """Make the index again. Its vectors stay, since some chunks may be the same."""
    assert target.existing
    key, index, p = variables["key"], target.index, variables["p"]
    key_types = [target.rows(TYPE_NAME, "text", each.name)[0]["name"] for each in key.types]
    if index and index.key.names != key.names:
        same_row = index.same_row("v")
        has_vectors = True
        steps = [
            render("rekey", variables, same_row=same_row),
            *_drop(target, variables, keeps_vectors=False, drops_schema=False),
            f"ALTER TABLE {p}new_vectors RENAME TO {index.prefix}vectors;",
        ]
    else:
        is_colocated = citus.is_colocated(target.session, target.table, f"{p}vectors")
        has_vectors = is_colocated and key_types == target.existing["key_types"]
        steps = _drop(target, variables, keeps_vectors=has_vectors, drops_schema=False)
    steps += _objects(target, variables, creates_schema=False, creates_vectors=not has_vectors)
    return [*steps, render("triggers", variables)]


def _repair(target: Target, variables: dict[str, Any]) -> list[str]:
    assert target.index and target.existing
    steps = []
    has_new_size = variables["dimensions"] != target.index.dimensions
    if has_new_size or variables["preset"] != target.index.preset:
        steps.append(render("info", variables))
    if variables["ann_dimensions"] and (has_new_size or missing_indexes(target)):
        steps.append(render("search_views", variables))
    writers, existing = render("writers", variables), target.existing
    # The functions' bodies differ if something that they name has been renamed.
    if not all(body in writers for body in existing["bodies"]):
        steps.append(writers)
    if not (existing["has_table_owner"] and existing["has_row_security"]):
        steps += [_lock_all(target, variables), render("privileges", variables, is_new=False)]
    elif not existing["has_grants"]:
        steps.append(render("grants", variables))
    return steps if target.has_all_triggers else [*steps, *_triggers(target, variables)]


def _objects(target: Target, variables: dict[str, Any], **options: bool) -> list[str]:
    names = (
        "tables",
        "analyzer",
        "chunker",
        "writers",
        "views",
        "info",
        "search_views",
        "privileges",
    )
    wanted = [each for each in names if each != "search_views" or not target.distribution]
    steps = [render(name, variables, is_new=True, **options) for name in wanted]
    if not options["creates_vectors"]:
        variables = variables | {"ann_dimensions": []}
    return [*steps, *_indexes(target, variables).values()]


def _triggers(target: Target, variables: dict[str, Any]) -> list[str]:
    lock = render("lock", variables, locked=[target.table.sql], lock_mode="SHARE ROW EXCLUSIVE")
    return [lock, render("triggers", variables)]


def _drop(target: Target, variables: dict[str, Any], **options: bool) -> list[str]:
    return [_lock_all(target, variables), render("drop", variables, **options)]


def _lock_all(target: Target, variables: dict[str, Any]) -> str:
    # Locking a view locks its tables too. Without its triggers, an index may have lost views as well.
    views = [variables["p"] + each for each in variables["own_views"] if target.index]
    return render(
        "lock", variables, locked=[*views, target.table.sql], lock_mode="ACCESS EXCLUSIVE"
    )
