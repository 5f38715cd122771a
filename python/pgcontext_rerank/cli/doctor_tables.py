"""What `doctor` checks of a table: its policies, its index, and what 0.2.0 left on it."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pgcontext_engine.errors import EngineError
from pgcontext_engine.session import prepared
from pgcontext_engine.sources import catalog, row_security
from pgcontext_engine.sources.catalog import Table
from pgcontext_engine.storage import index as indexes
from pgcontext_engine.storage import tsvector_column

from ..database.session import ClientSession
from ..index.backfill import Backfill
from ..index.target import ABANDONED, FUNCTIONS, TABLES, IndexLocation, describe_objects

STATE = f"""{indexes.PARTITION_TREE}
    SELECT $1::oid::regclass::text AS name, has_table_privilege($1::oid, 'SELECT') AS may_read,
           EXISTS (SELECT FROM pg_trigger WHERE tgrelid IN (TABLE family) AND tgname = ANY ($2::name[])
                   AND tgenabled <> 'A') AS skips_replicated_rows"""
# From PostgreSQL 18, a replica identity may have no generated column that a publication leaves out.
BLOCKING_PUBLICATIONS = f"""
    SELECT DISTINCT pubname::text FROM pg_publication p JOIN pg_publication_tables USING (pubname)
    JOIN pg_namespace n ON nspname = schemaname JOIN pg_class c ON (relnamespace, relname) = (n.oid, tablename)
    WHERE c.oid = ANY ($1::oid[]) AND relreplident = 'f' AND (pubupdate OR pubdelete)
      AND to_jsonb(p) ->> 'pubgencols' = 'n' AND NOT '{tsvector_column.DEFAULT_NAME}' = ANY (attnames)
      AND EXISTS (SELECT FROM {tsvector_column.COLUMNS_FROM_INIT})"""


class Finding(NamedTuple):
    subject: str
    problem: str | None = None
    hint: str = ""


def check_table(session: ClientSession, table: Table) -> Iterator[Finding]:
    try:
        row_security.require(session, table, may_bypass=True)
    except EngineError as error:
        yield Finding(f"policies of {table.title}", str(error), error.hint)
    if tsvector_column.DEFAULT_NAME in table.columns:
        for row in session.read_catalog(prepared(BLOCKING_PUBLICATIONS, "oid[]", table.table_oids)):
            yield Finding(
                table.title,
                f'its column "{tsvector_column.DEFAULT_NAME}" and publication "{row["pubname"]}" '
                "make each UPDATE and DELETE fail",
                "Drop that column. `pgcontext-rerank init` builds an index in its place.",
            )
    for oid in dict.fromkeys(table.table_oids):
        try:
            if (each := catalog.describe(session, oid)) and (
                objects := describe_objects(session, each)
            ):
                yield _check_index(session, each, objects)
        except EngineError as error:
            yield Finding(f"index of {table.title}", str(error), error.hint)


def check_abandoned(session: ClientSession) -> Iterator[Finding]:
    for row in session.read_catalog(prepared(ABANDONED)):
        if row["is_mine"]:
            p = IndexLocation(row["schema"], row["prefix"]).sql
            drop = f"DROP SCHEMA {p[:-1]} CASCADE"
            if row["prefix"]:
                tables, functions = (
                    ", ".join(p + each for each in names) for names in (TABLES, FUNCTIONS)
                )
                drop = f"DROP FUNCTION IF EXISTS {functions}; DROP TYPE {p}chunk; DROP TABLE {tables} CASCADE"
            yield Finding(
                f"index {p}*",
                "its table has been dropped, but it still holds that table's words",
                f"Run {drop}.",
            )


def _check_index(session: ClientSession, table: Table, objects: Mapping[str, Any]) -> Finding:
    (state,) = session.read_catalog(prepared(STATE, "oid name[]", table.oid, indexes.ROW_TRIGGERS))
    index, scope = indexes.find(session, table), ""
    problems = {
        "its grants to PUBLIC are missing": not objects["has_grants"],
        "it belongs to a former owner of the table": not objects["has_table_owner"],
        "it lacks row security, so pg_read_all_data can read it": not objects["has_row_security"],
        "a migration has made it unusable": not index
        and state["may_read"]
        and objects["has_grants"],
    }
    if index and objects["has_grants"]:
        backfill = Backfill(session, index)
        missing, stale = backfill.count()
        scope = ", in the rows that this role can see" if backfill.is_under_policies else ""
        problems |= {
            "its triggers are missing or disabled": not index.has_triggers,
            "its triggers skip replicated rows": index.has_triggers
            and state["skips_replicated_rows"],
            f"{missing} rows are missing from it": missing,
            f"{stale} rows changed without its triggers": stale,
        }
    elif not state["may_read"]:
        scope = ", whose rows this role cannot check"
    text = "" if index else " --text COLUMN..."
    return Finding(
        f"index of {table.title}{scope}",
        ", and ".join(filter(problems.get, problems)) or None,
        f"As the table's owner, run `pgcontext-rerank init {shlex.quote(state['name'])}{text} --apply`.",
    )
