-- Whoever can create objects in the schema could plant an overload for us to call.
DO $$
DECLARE
    existing pg_namespace := (SELECT n FROM pg_namespace n WHERE nspname = 'pgcontext');
BEGIN
    IF existing.oid IS NULL THEN
        CREATE SCHEMA pgcontext;
    ELSIF EXISTS (
        SELECT existing.nspowner
        UNION SELECT grantee FROM aclexplode(existing.nspacl) WHERE privilege_type = 'CREATE'
        UNION SELECT proowner FROM pg_proc WHERE pronamespace = existing.oid
        UNION SELECT typowner FROM pg_type WHERE typnamespace = existing.oid
        EXCEPT SELECT oid FROM pg_roles WHERE rolsuper
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "pgcontext" is under the control of a role that is not a superuser',
            HINT = 'Drop or rename that schema, then create the extension again.';
    END IF;
END
$$;
COMMENT ON SCHEMA pgcontext IS 'Reranking under row-level security. Names that start with _ are internal.';

-- Registrations are like catalogs: readable by all, and free of secrets. They have no foreign keys,
-- which break parallel restores, and no seeded rows, which break every restore.

-- A dump of an earlier version is restored straight into these tables, so a column that was
-- added since must default to what that version meant.

-- This is a view because neither a dump nor logical replication copies a view's rows.
DO $$
BEGIN
    EXECUTE format('CREATE VIEW pgcontext._installation AS SELECT %L::uuid AS marker', gen_random_uuid());
END
$$;
COMMENT ON VIEW pgcontext._installation IS 'Internal. Tells a registration that was made here from a copied one.';

CREATE SEQUENCE pgcontext._ids;
COMMENT ON SEQUENCE pgcontext._ids IS 'Internal. Tells a registration from a dropped namesake.';

-- Each `columns` maps a column's name to its attnum, type (by name and OID), typmod and collation.
CREATE TABLE pgcontext._collections (
    name           text PRIMARY KEY,
    id             bigint NOT NULL DEFAULT nextval('pgcontext._ids'),
    revision       bigint NOT NULL DEFAULT 1,
    table_schema   text NOT NULL,
    table_name     text NOT NULL,
    table_oid      oid NOT NULL,
    installation   uuid NOT NULL,
    columns        jsonb NOT NULL,
    key_columns    text[],  -- In key order. NULL means the only column in `columns`.
    key_is_primary boolean NOT NULL DEFAULT true,
    views          jsonb NOT NULL DEFAULT '[]',
    view_changes   integer NOT NULL DEFAULT 0,  -- The number of view changes that its owner has accepted.
    owner          text,  -- The table's owner when the collection was last bound to it.
    is_search      boolean NOT NULL DEFAULT false
);
COMMENT ON TABLE pgcontext._collections IS 'Internal. See the view pgcontext.collections.';

CREATE TABLE pgcontext._sources (
    collection     text,
    name           text,
    id             bigint NOT NULL DEFAULT nextval('pgcontext._ids'),
    revision       bigint NOT NULL DEFAULT 1,
    text_columns   text[] NOT NULL,
    version_column text,
    max_text_chars integer,
    allow_external boolean NOT NULL,
    columns        jsonb NOT NULL,
    PRIMARY KEY (collection, name)
);
COMMENT ON TABLE pgcontext._sources IS 'Internal. See the view pgcontext.sources.';

CREATE TABLE pgcontext._filters (
    collection  text,
    name        text,
    id          bigint NOT NULL DEFAULT nextval('pgcontext._ids'),
    revision    bigint NOT NULL DEFAULT 1,
    column_name text NOT NULL,
    jsonb_path  text[],
    columns     jsonb NOT NULL,
    PRIMARY KEY (collection, name)
);
COMMENT ON TABLE pgcontext._filters IS 'Internal. See the view pgcontext.filters.';

-- Row-level security with no policy keeps out even pg_read_all_data and pg_write_all_data. It does
-- not cover TOAST tables or statistics, so values are never toasted or sampled.
CREATE TABLE pgcontext._requests (
    id            bigint PRIMARY KEY,
    owner         oid NOT NULL,
    expires_at    timestamptz NOT NULL,
    answer_digest bytea,
    was_late      boolean,
    installation  uuid NOT NULL
);
ALTER TABLE pgcontext._requests ALTER answer_digest SET STORAGE PLAIN,
    ALTER id SET STATISTICS 0, ALTER owner SET STATISTICS 0, ALTER answer_digest SET STATISTICS 0,
    ENABLE ROW LEVEL SECURITY;
-- This lets each prepare find the oldest requests to delete.
CREATE INDEX ON pgcontext._requests (expires_at);
COMMENT ON TABLE pgcontext._requests IS 'Internal. Prepared requests, without their text or query.';

CREATE TABLE pgcontext._request_parts (
    request_id bigint,
    n          integer,
    content    bytea NOT NULL,
    PRIMARY KEY (request_id, n)
);
ALTER TABLE pgcontext._request_parts ALTER content SET STORAGE PLAIN,
    ALTER request_id SET STATISTICS 0, ALTER content SET STATISTICS 0, ENABLE ROW LEVEL SECURITY;
COMMENT ON TABLE pgcontext._request_parts IS 'Internal. What each request keeps, which is no text and no query.';

CREATE TABLE pgcontext._rerankers (
    name               text PRIMARY KEY,
    addresses          text[] NOT NULL,
    model              text NOT NULL,
    model_revision     bigint NOT NULL,
    external           boolean,
    tls_ca_file        text,
    tls_cert_file      text,
    tls_key_file       text,
    allowed_roles      text[],
    max_candidates     integer NOT NULL,
    max_timeout_millis integer NOT NULL,
    enabled            boolean NOT NULL
);
COMMENT ON TABLE pgcontext._rerankers IS 'Internal. See the view pgcontext.rerankers.';

CREATE TABLE pgcontext._embedders (LIKE pgcontext._rerankers INCLUDING INDEXES);
COMMENT ON TABLE pgcontext._embedders IS 'Internal. See the view pgcontext.embedders.';

CREATE TABLE pgcontext._settings (name text PRIMARY KEY, value text NOT NULL);
COMMENT ON TABLE pgcontext._settings IS 'Internal. See the view pgcontext.settings.';

CREATE TABLE pgcontext._retrievers (
    name                text PRIMARY KEY,
    revision            bigint NOT NULL DEFAULT 1,
    definition          jsonb NOT NULL,
    allowed_roles       text[],
    columns             jsonb NOT NULL,
    certification       text NOT NULL DEFAULT 'DRAFT',
    certified_behaviour jsonb,
    certification_by    text,
    certification_at    timestamptz,
    -- Set when its collection is dropped or replaced. It names the role that may restore the
    -- retriever by creating the collection again, or is '' if no role may.
    orphaned_by         text,
    -- The schema, name and key columns of the table that its dropped collection had.
    orphaned_from       text[]
);
COMMENT ON TABLE pgcontext._retrievers IS 'Internal. See the view pgcontext.retrievers.';
