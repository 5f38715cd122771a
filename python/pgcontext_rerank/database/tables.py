"""Finding a table by the name that a user wrote."""

from pgcontext_engine.errors import DatabaseError, bad_state, not_found
from pgcontext_engine.session import Session, fixed, only_value
from pgcontext_engine.sources import catalog
from pgcontext_engine.sources.catalog import Table

# Within a transaction, a backend learns of a rename only when it takes a lock. Hence the FROM.
TABLE_OID = """
    SELECT pg_catalog.to_regclass($1::pg_catalog.text)::pg_catalog.oid::pg_catalog.int8
    FROM pg_catalog.pg_am LIMIT 1"""
MALFORMED_NAME = ("42601", "42602", "0A000")


def find_table(session: Session, name: str) -> Table:
    try:
        oid = only_value(session.resolve_names(fixed(TABLE_OID, "text", name)))
    except DatabaseError as error:
        if error.sqlstate not in MALFORMED_NAME:
            raise
        oid = None
    if oid is None:
        raise not_found(
            f"table {name} does not exist",
            'Write its name as in SQL: with its schema, and in "quotes" if it has capitals or spaces.',
        )
    table = catalog.describe(session, oid)
    if table is None:
        raise bad_state(f"table {name} is newer than this transaction", "Search in a new one.")
    return table
