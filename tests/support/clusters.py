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
    """Its database `seed` holds schema.sql, and `bare` holds nothing."""
    with throwaway(installation) as server:
        with server.connect() as admin:
            admin.execute(ROLES)
            admin.execute("CREATE DATABASE seed")
            admin.execute("CREATE DATABASE bare")
        with server.connect("seed") as admin:
            admin.execute(SCHEMA)
        yield server


def registrations(connection):
    """All that users stored, as the views show it."""
    views = ("collections", "sources", "filters", "rerankers", "retrievers", "settings")
    rows = "SELECT to_jsonb(v) - 'restored' FROM pgcontext.{} v ORDER BY v::text"
    return {view: [row for (row,) in connection.execute(rows.format(view))] for view in views}


def stored(connection):
    """Return the registrations, without the time of each certification."""
    listed = registrations(connection)
    return listed | {
        "retrievers": [each | {"certification_at": 0} for each in listed["retrievers"]]
    }


CATALOG = """
    WITH members AS (
        SELECT classid, objid FROM pg_depend
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pgcontext_rerank')),
    relations AS (SELECT * FROM pg_class WHERE relnamespace = 'pgcontext'::regnamespace)
    SELECT pg_describe_object(classid, objid, 0), concat(
        obj_description(objid, classid::regclass::name),
        (SELECT initprivs FROM pg_init_privs WHERE (classoid, objoid) = (classid, objid)
           AND initprivs <> acldefault('r', 'postgres'::regrole)))
    FROM members
    UNION ALL SELECT proname, concat(proacl, pg_get_functiondef(oid))
    FROM pg_proc WHERE pronamespace = 'pgcontext'::regnamespace
    UNION ALL SELECT nspname, nspacl::text FROM pg_namespace WHERE nspname = 'pgcontext'
    UNION ALL SELECT relname, concat_ws(' ', relkind, coalesce(relacl, acldefault('r', relowner)),
        relrowsecurity, pg_get_indexdef(c.oid),
        CASE WHEN relname <> '_installation' THEN pg_get_viewdef(c.oid) END,
        ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid),
        ARRAY(SELECT (attname, atttypid::regtype, attnotnull, attstorage, attstattarget, pg_get_expr(adbin, adrelid))
              FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
              WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))
    FROM relations c
    UNION ALL SELECT extversion, ARRAY(SELECT unnest(extconfig)::regclass::text ORDER BY 1)::text
    FROM pg_extension WHERE extname = 'pgcontext_rerank'
    ORDER BY 1, 2"""


def catalog(connection):
    """Every object of the extension, with its definition and its privileges."""
    return connection.execute(CATALOG).fetchall()
