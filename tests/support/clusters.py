"""Clusters with the tests' roles and schema."""

from contextlib import contextmanager
from pathlib import Path

from tools.cluster import throwaway

SCHEMA = (Path(__file__).parent / "schema.sql").read_text()
ROLES = """
    CREATE ROLE owner LOGIN; CREATE ROLE stranger LOGIN; CREATE ROLE readers;
    CREATE ROLE north LOGIN IN ROLE readers; CREATE ROLE south LOGIN IN ROLE readers;
    CREATE ROLE nowhere LOGIN IN ROLE readers;
    CREATE ROLE app LOGIN NOINHERIT IN ROLE north, south, nowhere, owner, stranger"""


@contextmanager
def seeded(installation=None):
    """Its database `seed` holds schema.sql."""
    with throwaway(installation) as server:
        with server.connect() as admin:
            admin.execute(ROLES)
            admin.execute("CREATE DATABASE seed")
        with server.connect("seed") as admin:
            admin.execute(SCHEMA)
        yield server


def registrations(connection):
    """All that users stored, as the views show it."""
    views = ("collections", "sources", "filters", "rerankers", "retrievers", "settings")
    rows = "SELECT to_jsonb(v) - 'restored' FROM pgcontext.{} v ORDER BY v::text"
    return {view: [row for (row,) in connection.execute(rows.format(view))] for view in views}
