"""Documents in chunks, partitioned by tenant, and a view that adds each chunk's title."""

from psycopg.types.json import Jsonb

from .sql import rerank

SCHEMA = """
    CREATE TABLE documents (tenant text, id int, title text, PRIMARY KEY (tenant, id));
    CREATE TABLE chunks (
        tenant text, document int, chunk smallint, body text, lang text DEFAULT 'en', details json,
        PRIMARY KEY (tenant, document, chunk)) PARTITION BY LIST (tenant);
    CREATE TABLE northern PARTITION OF chunks FOR VALUES IN ('north');
    CREATE TABLE southern PARTITION OF chunks FOR VALUES IN ('south');
    INSERT INTO documents VALUES ('north', 7, 'Refunds'), ('north', 8, 'Shipping'), ('south', 7, 'Southern');
    INSERT INTO chunks VALUES
        ('north', 7, 1, 'Ask at the desk', 'en', '{"page": 1}'),
        ('north', 7, 2, 'They take five days', 'en', '{"page": 2}'),
        ('north', 8, 1, 'Parcels take two days', 'de', NULL),
        ('south', 7, 1, 'Refunds take a month', 'en', NULL);
    ALTER TABLE documents ENABLE ROW LEVEL SECURITY;
    ALTER TABLE chunks ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own_tenant ON documents USING (tenant = current_user);
    CREATE POLICY own_tenant ON chunks USING (tenant = current_user);
    CREATE VIEW passages WITH (security_invoker) AS
    SELECT c.tenant, document, chunk, title, body, lang
    FROM chunks c JOIN documents d ON (d.tenant, d.id) = (c.tenant, document);
    GRANT SELECT ON documents, chunks, passages TO readers;

    SELECT pgcontext.create_collection('chunks', 'chunks');
    SELECT pgcontext.register_semantic_rerank_source('chunks', 'body', 'body');
    SELECT pgcontext.create_collection('passages', 'passages', '{tenant, document, chunk}');
    SELECT pgcontext.register_semantic_rerank_source('passages', 'body', ARRAY['title', 'body']);
    SELECT pgcontext.register_filter_column('passages', 'lang', 'lang')"""
ASK, FIVE_DAYS, PARCELS, SOUTHERN = EVERY_KEY = [
    ["north", 7, 1],
    ["north", 7, 2],
    ["north", 8, 1],
    ["south", 7, 1],
]


def rerank_chunks(connection, keys=EVERY_KEY, collection="passages", **options):
    wrapped = [None if key is None else Jsonb(key) for key in keys]
    return rerank(connection, wrapped, collection=collection, **options)
