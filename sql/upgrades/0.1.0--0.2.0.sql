-- Users may have views on these objects and grants on them, so none that is public is dropped.

-- The marker moves from a table to a view. A table that replication has given a second row no
-- longer says which is its own, so a new marker makes every collection count as restored.
ALTER TABLE pgcontext._installation RENAME TO _former_installation;
DO $$
BEGIN
    EXECUTE format('CREATE VIEW pgcontext._installation AS SELECT %L::uuid AS marker', coalesce(
        (SELECT min(marker::text)::uuid FROM pgcontext._former_installation HAVING count(*) = 1),
        gen_random_uuid()));
END
$$;
COMMENT ON VIEW pgcontext._installation IS 'Internal. Tells a registration that was made here from a copied one.';
-- This view stands in until 200-collections.sql replaces it, and frees the table meanwhile.
CREATE OR REPLACE VIEW pgcontext.collections AS
SELECT name AS collection, id, revision, table_schema, table_name, NULL::text AS key_column,
       false AS restored, false AS usable, NULL::text AS problem
FROM pgcontext._collections;
DROP TABLE pgcontext._former_installation;

ALTER TABLE pgcontext._collections
    ADD key_columns text[],
    ADD key_is_primary boolean NOT NULL DEFAULT true,
    ADD views jsonb NOT NULL DEFAULT '[]',
    ADD view_changes integer NOT NULL DEFAULT 0,
    ADD owner text,
    ADD is_search boolean NOT NULL DEFAULT false;
UPDATE pgcontext._collections SET owner = pg_get_userbyid(relowner) FROM pg_class
WHERE relname = table_name AND relnamespace = to_regnamespace(quote_ident(table_schema));

ALTER TABLE pgcontext._retrievers ADD orphaned_by text;

CREATE TABLE pgcontext._embedders (LIKE pgcontext._rerankers INCLUDING INDEXES);
COMMENT ON TABLE pgcontext._embedders IS 'Internal. See the view pgcontext.embedders.';

-- A request lives for a minute at most, so those in flight are not carried over.
-- The columns go first: an updated subscriber could never apply a TRUNCATE that names them.
ALTER TABLE pgcontext._requests DROP state_key, DROP sealed_state;
TRUNCATE pgcontext._requests;
ALTER TABLE pgcontext._requests ADD installation uuid NOT NULL;

CREATE TABLE pgcontext._request_parts (
    request_id bigint,
    n          integer,
    content    bytea NOT NULL,
    PRIMARY KEY (request_id, n)
);
ALTER TABLE pgcontext._request_parts ALTER content SET STORAGE PLAIN,
    ALTER request_id SET STATISTICS 0, ALTER content SET STATISTICS 0, ENABLE ROW LEVEL SECURITY;
COMMENT ON TABLE pgcontext._request_parts IS 'Internal. What each request keeps, which is no text and no query.';
