"""Keeping the tenant column of the extension's searches and collections when their index is dropped."""

from pgcontext_engine.definitions import TENANT_KEY
from pgcontext_engine.errors import bad_state
from pgcontext_engine.sources import catalog

from .target import Target

HAS_EXTENSION = "SELECT FROM pg_extension WHERE extname = 'pgcontext_rerank'"
# A renamed table is known only by its OID, and a restored one only by its name.
WITHOUT_TENANT_KEY = """
    SELECT collection, t.oid::int8, usable AND pg_has_role(relowner, 'USAGE') AS may_change
    FROM pgcontext.collections c JOIN pgcontext._collections stored ON stored.name = collection,
         pg_class t JOIN pg_namespace n ON n.oid = relnamespace
    WHERE ((t.oid = table_oid AND NOT restored) OR (nspname, relname) = (c.table_schema, c.table_name))
      AND (t.oid = ANY ($1::oid[]) OR relkind IN ('v', 'm'))
      AND NOT EXISTS (SELECT FROM pgcontext.filters f WHERE (f.collection, filter_key) = (c.collection, $2::text))
    ORDER BY 1"""
COMMENT = "-- Without the index, these searches and collections must still require a tenant."


def keep_tenant_column(target: Target, column: str) -> list[str]:
    """Return the SQL that registers the column on each collection that has it only from the index."""
    if not target.rows(HAS_EXTENSION):
        return []
    steps, indexed = [], [each["oid"] for each in target.family]
    for row in target.rows(WITHOUT_TENANT_KEY, "oid[] text", indexed, TENANT_KEY):
        table = catalog.describe(target.session, row["oid"])
        if not (table and set(table.table_oids) & set(indexed)):
            continue
        if not (row["may_change"] and column in table.columns):
            raise bad_state(
                f'without the index, "{row["collection"]}" would show every tenant\'s rows',
                "Have its owner drop it, or give it a tenant_column. "
                f"A collection takes that as the filter key {TENANT_KEY}.",
            )
        arguments = ", ".join(map(target.literal, [row["collection"], TENANT_KEY, column]))
        steps.append(f"SELECT pgcontext.register_filter_column({arguments});")
    return [COMMENT, *steps] if steps else []
