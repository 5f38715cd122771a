"""The state machine's tables and changes, and its own record of what has drifted.

Nothing here asks the extension anything.
"""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psycopg

TENANTS = ["north", "south"]
# Documents 1 to 3, each of chunks 1 and 2. Row n of `docs` is the nth of these.
ROWS = range(1, 7)
VIEW = """
    CREATE OR REPLACE VIEW passages WITH (security_invoker) AS
    SELECT document, chunk, title, body, version, lang
    FROM chunks JOIN parents ON parents.id = document WHERE chunk <> {key}"""
CREATE = f"""
    SET ROLE owner;
    CREATE TABLE docs (id bigint PRIMARY KEY, tenant text, spare text, body text, version bigint, lang text);
    CREATE TABLE parents (id int PRIMARY KEY, title text);
    CREATE TABLE chunks (
        document int, chunk int, tenant text, spare text, body text, version bigint, lang text,
        PRIMARY KEY (document, chunk)) PARTITION BY LIST (document);
    CREATE TABLE first_chunks PARTITION OF chunks FOR VALUES IN (1);
    CREATE TABLE other_chunks PARTITION OF chunks DEFAULT;
    INSERT INTO docs SELECT n, CASE WHEN n < 5 THEN 'north' ELSE 'south' END, 'spare', 'row ' || n, 1,
        CASE WHEN n = 3 THEN 'de' ELSE 'en' END FROM generate_series(1, 6) n;
    INSERT INTO chunks SELECT (id + 1) / 2, 2 - id % 2, tenant, spare, body, version, lang FROM docs;
    INSERT INTO parents SELECT n, 'title ' || n FROM generate_series(1, 3) n;
    {VIEW.format(key=0)};
    ALTER TABLE docs ENABLE ROW LEVEL SECURITY; ALTER TABLE chunks ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own_tenant ON docs USING (tenant = current_user);
    CREATE POLICY own_tenant ON chunks USING (tenant = current_user);
    GRANT SELECT ON docs, parents, chunks, passages TO readers;
    RESET ROLE"""
DROP = """
    SELECT pgcontext.drop_collection(collection) FROM unnest('{docs, chunks, passages}'::text[]) collection;
    DROP TABLE IF EXISTS docs, parents, chunks CASCADE; GRANT USAGE ON SCHEMA public TO PUBLIC"""


class Source(NamedTuple):
    key_columns: list[str]
    text_columns: list[str]


SOURCES = {
    "docs": Source(["id"], ["body"]),
    "chunks": Source(["document", "chunk"], ["body"]),
    "passages": Source(["document", "chunk"], ["title", "body"]),
}

ROW_CHANGES = [
    "UPDATE {table} SET body = md5(body) WHERE {row}",
    "UPDATE {table} SET version = version + 1 WHERE {row}",
    "UPDATE {table} SET tenant = '{tenant}' WHERE {row}",
    "UPDATE {table} SET lang = translate(lang, 'ende', 'deen') WHERE {row}",
    "DELETE FROM {table} WHERE {row}",
    "INSERT INTO {table} VALUES ({values}, '{tenant}', 'spare', 'new', 1, 'en') ON CONFLICT DO NOTHING",
    "UPDATE parents SET title = md5(title) WHERE id = ({key} + 1) / 2",
    "UPDATE {table} SET version = version + 1",
]
RIGHTS_CHANGES = [
    "ALTER POLICY own_tenant ON {table} USING (tenant = current_user)",
    "ALTER POLICY own_tenant ON {table} USING (tenant = current_user AND NOT ({row}))",
    "ALTER POLICY own_tenant ON {table} USING (tenant = current_setting('app.tenant'))",
    "ALTER POLICY own_tenant ON {table} TO {tenant}",
    "REVOKE SELECT ON {relation} FROM readers",
    "REVOKE SELECT ON {table} FROM readers; GRANT SELECT ({columns}, body, version) ON {table} TO readers",
    "REVOKE SELECT ON {table} FROM readers; GRANT SELECT ({columns}, version, lang) ON {table} TO readers",
    "REVOKE USAGE ON SCHEMA public FROM PUBLIC",
    "ALTER TABLE {table} ADD IF NOT EXISTS extra int",
]
# Each of these is a method of World.
MODELLED_CHANGES = [
    "swap_columns",
    "retype_version",
    "redefine_view",
    "toggle_invoker",
    "toggle_row_security",
    "register_again",
]


def key_of(collection, row):
    """As a caller gives it."""
    return row if collection == "docs" else [(row + 1) // 2, 2 - row % 2]


def row_of(key):
    parts = list(map(int, key if isinstance(key, list) else [key]))
    return parts[0] if len(parts) == 1 else 2 * parts[0] + parts[1] - 2


class World:
    def __init__(self, admin):
        self._admin = admin
        admin.execute(DROP)
        admin.execute(CREATE)
        # All that a registration depends on, as it is now.
        self._is_swapped = dict.fromkeys(("docs", "chunks"), False)
        self._version_type = "bigint"
        self._view_key, self._is_invoker = 0, True
        self._has_policies = dict.fromkeys(("docs", "chunks"), True)
        self._registered = Counter()
        self._accepted = {}
        for name, source in SOURCES.items():
            given = source.key_columns if name == "passages" else None
            admin.execute(
                "SELECT pgcontext.create_collection(%s, %s, %s::text[])", [name, name, given]
            )
            self._accepted[name] = self._shape(name)
            self.register_again(name)

    def _shape(self, collection):
        if collection == "passages":  # A view goes on reading a column that is renamed.
            return self._view_key, self._is_invoker
        return self._is_swapped[collection], collection == "docs" and self._version_type

    def refusal(self, collection, is_registered=True):
        """The SQLSTATE that any call must now fail with, before it reads a row."""
        if collection == "passages" and not self._is_invoker and self._has_policies["chunks"]:
            return "42501"
        has_drifted = is_registered and self._shape(collection) != self._accepted[collection]
        return "55000" if has_drifted else None

    def meaning(self, collection, is_registered):
        """A call in flight must fail once this has changed."""
        return self._shape(collection), is_registered and self._registered[collection]

    def visible(self, caller, collection, filtered):
        """Text and version by row, from a plain SELECT. None where that is refused."""
        keys, texts = map(", ".join, SOURCES[collection])
        select = (
            f"SELECT ARRAY[{keys}], concat_ws(E'\\n', {texts}), version FROM public.{collection}"
        )
        with suppress(psycopg.errors.InsufficientPrivilege):
            rows = caller.execute(
                select + (" WHERE lang = 'en'" if filtered else ""), prepare=False
            )
            return {row_of(key): (text, version) for key, text, version in rows}
        return None

    def count(self, caller, collection, filtered):
        where = "WHERE lang = 'en'" if filtered else ""
        return caller.execute(
            f"SELECT count(*) FROM public.{collection} {where}", prepare=False
        ).fetchone()[0]

    def change(self, change, collection, key, tenant):
        if change in MODELLED_CHANGES:
            getattr(self, change)(collection, key)
            return
        table = self._table(collection)
        columns = ", ".join(SOURCES[table].key_columns)
        values = str(key_of(table, key)).strip("[]")
        words = {"columns": columns, "values": values, "row": f"({columns}) = ({values})"}
        self._admin.execute(
            change.format(table=table, relation=collection, key=key, tenant=tenant, **words)
        )

    def mend(self, collection):
        table = self._table(collection)
        self._admin.execute(
            f"""GRANT SELECT ON {table}, {collection} TO readers; GRANT USAGE ON SCHEMA public TO PUBLIC;
            ALTER POLICY own_tenant ON {table} TO PUBLIC"""
        )
        if self.refusal(collection) == "42501":
            self.toggle_invoker()
        self._admin.execute("SELECT pgcontext.refresh_collection(%s)", [collection])
        self._registered[collection] += self._shape(collection) != self._accepted[collection]
        self._accepted[collection] = self._shape(collection)

    def swap_columns(self, collection, _=None):
        table = self._table(collection)
        for old, new in (("body", "aside"), ("spare", "body"), ("aside", "spare")):
            self._admin.execute(f"ALTER TABLE {table} RENAME {old} TO {new}")
        self._is_swapped[table] ^= True

    def retype_version(self, *_):
        self._version_type = "int" if self._version_type == "bigint" else "bigint"
        self._admin.execute(f"ALTER TABLE docs ALTER version TYPE {self._version_type}")

    def redefine_view(self, *_):
        """Always to something new, which hides no row."""
        self._view_key -= 1
        self._is_invoker = True
        self._admin.execute(VIEW.format(key=self._view_key))

    def toggle_invoker(self, *_):
        self._is_invoker ^= True
        self._admin.execute(f"ALTER VIEW passages SET (security_invoker = {self._is_invoker})")

    def toggle_row_security(self, collection, _=None):
        table = self._table(collection)
        self._has_policies[table] ^= True
        switch = "ENABLE" if self._has_policies[table] else "DISABLE"
        self._admin.execute(f"ALTER TABLE {table} {switch} ROW LEVEL SECURITY")

    def register_again(self, collection, _=None):
        if self.refusal(collection):
            return
        self._registered[collection] += 1
        self._admin.execute(
            """SELECT pgcontext.register_semantic_rerank_source(
                   %(name)s, 'body', %(texts)s::text[], 'version', %(chars)s),
               pgcontext.register_filter_column(%(name)s, 'lang', 'lang')""",
            {
                "name": collection,
                "texts": SOURCES[collection].text_columns,
                "chars": 1000 + self._registered[collection],
            },
        )

    @staticmethod
    def _table(collection):
        return "docs" if collection == "docs" else "chunks"
