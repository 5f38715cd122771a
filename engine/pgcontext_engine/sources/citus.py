"""What is different about a table that Citus keeps in shards, on other servers."""

from collections.abc import Iterable
from typing import NamedTuple

from ..errors import bad_state, invalid
from ..session import Session, Statement, only_value, prepared, set_local
from .catalog import Table
from .datatypes import FIRST_USER_OID

DESCRIBE = """
    SELECT CASE partmethod WHEN 'h' THEN column_to_column_name(logicalrelid, partkey) END AS name
    FROM pg_dist_partition WHERE logicalrelid = ANY ($1::oid[]) ORDER BY 1"""
#: It lists the settings of the caller's identity, which no catalog does.
IDENTITY_SETTINGS = "pgcontext.identity_settings"
# Only SET LOCAL reaches the shards, so a policy there would miss a value from set_config() or SET.
# This repeats the listed settings in that way.
PROPAGATE = Statement(rf"""
    DO $$ DECLARE name pg_catalog.text; BEGIN
        SET LOCAL citus.propagate_set_commands = 'local';
        FOREACH name IN ARRAY pg_catalog.string_to_array(pg_catalog.concat_ws(',',
            pg_catalog.current_setting('pgcontext.shard_settings'),
            pg_catalog.current_setting('{IDENTITY_SETTINGS}', true)), ',')
        LOOP
            IF pg_catalog.current_setting(name, true) IS NOT NULL THEN
                EXECUTE pg_catalog.format('SET LOCAL %I = %L', name, pg_catalog.current_setting(name));
            END IF;
        END LOOP;
    END $$""")
# A policy's own SQL includes that of the functions that it calls. Others may be called by those.
NAMED_SETTINGS = rf"""
    WITH sources (sql, is_policy) AS (
        SELECT pg_get_expr(polqual, polrelid), true FROM pg_policy WHERE polrelid = ANY ($1::oid[])
        UNION ALL SELECT pg_get_viewdef(oid), true FROM pg_class WHERE oid = ANY ($1::oid[]) AND relkind = 'v'
        UNION ALL SELECT concat(prosrc, pg_get_function_sqlbody(oid)), oid IN (
            SELECT refobjid FROM pg_depend JOIN pg_policy p ON (classid, objid) = (p.tableoid, p.oid)
            WHERE polrelid = ANY ($1::oid[]))
        FROM pg_proc WHERE pronamespace <> 'pg_catalog'::regnamespace AND oid >= {FIRST_USER_OID})
    SELECT DISTINCT lower(found[1]) AS name, is_policy
    FROM sources, regexp_matches(sql, $$current_setting\s*\(\s*(?:'([\w.]+)'(?:::text)?\s*[,)])?$$, 'gi') found
    WHERE NOT EXISTS (SELECT FROM pg_settings WHERE name = lower(found[1]) AND NOT (is_policy AND context = 'user'))"""
HAS_IDENTITY = f"SELECT current_setting('{IDENTITY_SETTINGS}', true) <> ''"
IS_COLOCATED = """
    SELECT (SELECT colocationid FROM pg_dist_partition WHERE logicalrelid = $1::oid)
        IS NOT DISTINCT FROM (SELECT colocationid FROM pg_dist_partition WHERE logicalrelid = to_regclass($2::text))"""


class Distribution(NamedTuple):
    #: None for a reference table, or any other that has one shard.
    column: str | None


def distribution(session: Session, table: Table) -> Distribution | None:
    """Return how Citus has distributed the table, or one beneath a view, if it has."""
    if not table.has_citus:
        return None
    found = session.read_catalog(prepared(DESCRIBE, "oid[]", table.table_oids))
    return Distribution(found[0]["name"]) if found else None


def propagation(session: Session, table: Table, settings: Iterable[str]) -> list[Statement]:
    """Return the statements that give the shards the caller's settings, and these too."""
    if distribution(session, table) is None:
        return []
    named = session.read_catalog(prepared(NAMED_SETTINGS, "oid[]", table.table_oids))
    of_policies = [row["name"] for row in named if row["is_policy"]]
    # Citus puts its own value in that one. A name that is computed could be of any setting.
    if "application_name" in of_policies or (
        None in of_policies and not only_value(session.read_catalog(prepared(HAS_IDENTITY)))
    ):
        raise bad_state(
            f"a policy or a view of {table.title} reads a setting that may not reach Citus's shards",
            "Give its settings in Identity(settings=...) or with --setting. It cannot read application_name.",
        )
    names = dict.fromkeys(
        ["lock_timeout", "TimeZone", *settings, *filter(None, (row["name"] for row in named))]
    )
    return [*set_local({"pgcontext.shard_settings": ",".join(names)}), PROPAGATE]


def is_colocated(session: Session, table: Table, relation: str) -> bool:
    """Return whether a relation's shards are beside the table's, or neither has any."""
    statement = prepared(IS_COLOCATED, "oid text", table.oid, relation)
    return not table.has_citus or bool(only_value(session.read_catalog(statement)))


def require_tenant_column(table: Table, found: Distribution, tenant_column: str | None) -> None:
    if found.column != tenant_column:
        raise invalid(
            f"Citus does not distribute {table.title} by its tenant column",
            f'Make "{found.column}" the tenant column, under that name in a view too.'
            if found.column
            else "Distribute it by the column that names a row's tenant, or search it without an index.",
        )
