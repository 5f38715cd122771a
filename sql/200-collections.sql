-- Public functions are SECURITY INVOKER, so that privileges and policies apply. They leave
-- search_path alone, because a policy's helper functions may depend on it.

CREATE OR REPLACE FUNCTION pgcontext.create_collection(collection text, source_table regclass)
RETURNS bigint LANGUAGE plpython3u VOLATILE AS @python(setup.collections.create);
COMMENT ON FUNCTION pgcontext.create_collection(text, regclass) IS
    'Names a table as a collection, keyed by its primary key. Returns its ID.';

CREATE OR REPLACE FUNCTION pgcontext.create_collection(collection text, source_table regclass, key_columns text[])
RETURNS bigint LANGUAGE plpython3u VOLATILE AS @python(setup.collections.create_with_key);
COMMENT ON FUNCTION pgcontext.create_collection(text, regclass, text[]) IS
    'Names a table or a view as a collection, keyed by these columns. Returns its ID.';

CREATE OR REPLACE FUNCTION pgcontext.refresh_collection(collection text)
RETURNS void LANGUAGE plpython3u VOLATILE AS @python(setup.collections.refresh);
COMMENT ON FUNCTION pgcontext.refresh_collection IS
    'Accepts a collection''s table as it is now, after a migration or a restore.';

CREATE OR REPLACE FUNCTION pgcontext.drop_collection(collection text)
RETURNS boolean LANGUAGE plpython3u VOLATILE AS @python(setup.collections.drop);
COMMENT ON FUNCTION pgcontext.drop_collection IS
    'Drops a collection with its sources and filter keys. False if there was none.';

CREATE OR REPLACE FUNCTION pgcontext.register_semantic_rerank_source(
    collection text, source_name text, text_column text, source_version_column text = NULL,
    max_text_chars integer = NULL, allow_external boolean = false)
RETURNS bigint LANGUAGE plpython3u VOLATILE AS @python(setup.sources.register_source);
COMMENT ON FUNCTION pgcontext.register_semantic_rerank_source(text, text, text, text, integer, boolean) IS
    'Names the column whose text may be released for scoring. Returns the source''s ID.';

CREATE OR REPLACE FUNCTION pgcontext.register_semantic_rerank_source(
    collection text, source_name text, text_columns text[], source_version_column text = NULL,
    max_text_chars integer = NULL, allow_external boolean = false)
RETURNS bigint LANGUAGE plpython3u VOLATILE AS @python(setup.sources.register_source);
COMMENT ON FUNCTION pgcontext.register_semantic_rerank_source(text, text, text[], text, integer, boolean) IS
    'Names the columns whose text, joined by newlines, may be released. Returns the source''s ID.';

CREATE OR REPLACE FUNCTION pgcontext.drop_semantic_rerank_source(collection text, source_name text)
RETURNS boolean LANGUAGE plpython3u VOLATILE AS @python(setup.sources.drop_source);
COMMENT ON FUNCTION pgcontext.drop_semantic_rerank_source IS 'Drops a source. False if there was none.';

CREATE OR REPLACE FUNCTION pgcontext.register_filter_column(
    collection text, filter_key text, column_name text)
RETURNS void LANGUAGE plpython3u VOLATILE AS @python(setup.sources.register_filter_column);
COMMENT ON FUNCTION pgcontext.register_filter_column IS 'Lets filters and metadata refer to a column.';

CREATE OR REPLACE FUNCTION pgcontext.register_jsonb_path(
    collection text, filter_key text, column_name text, jsonb_path text[])
RETURNS void LANGUAGE plpython3u VOLATILE AS @python(setup.sources.register_jsonb_path);
COMMENT ON FUNCTION pgcontext.register_jsonb_path IS 'Lets filters and metadata refer to a path in a jsonb or json column.';

CREATE OR REPLACE FUNCTION pgcontext.drop_filter(collection text, filter_key text)
RETURNS boolean LANGUAGE plpython3u VOLATILE AS @python(setup.sources.drop_filter);
COMMENT ON FUNCTION pgcontext.drop_filter IS 'Drops a filter key. False if there was none.';

CREATE OR REPLACE FUNCTION pgcontext._describe(collection_name text) RETURNS json
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT to_json(described) FROM (
            SELECT c.*, c.installation = i.marker AS has_valid_oids,
                   (SELECT json_agg(s) FROM pgcontext._sources s WHERE s.collection = collection_name) AS sources,
                   (SELECT json_agg(f) FROM pgcontext._filters f WHERE f.collection = collection_name) AS filters
            FROM pgcontext._collections c, pgcontext._installation i WHERE c.name = collection_name) described);
END
$$;
COMMENT ON FUNCTION pgcontext._describe IS 'Internal. A collection, with all that is registered on it.';

CREATE OR REPLACE FUNCTION pgcontext._problem(collection text, source_name text, filter_key text)
RETURNS text LANGUAGE plpython3u STABLE AS @python(listings.collection_problem);
COMMENT ON FUNCTION pgcontext._problem IS 'Internal. Why a registration is unusable, or NULL.';

CREATE OR REPLACE VIEW pgcontext.collections AS
SELECT c.name AS collection, c.id, c.revision, c.table_schema, c.table_name,
       CASE WHEN cardinality(key.columns) = 1 THEN key.columns[1] END AS key_column,
       c.installation <> i.marker
           OR coalesce((c.views #>> '{0,server}')::int <> current_setting('server_version_num')::int / 10000, false)
           AS restored,
       problem IS NULL AS usable, problem, key.columns AS key_columns
FROM pgcontext._collections c, pgcontext._installation i, pgcontext._problem(c.name, NULL, NULL) problem,
     coalesce(c.key_columns, ARRAY(SELECT jsonb_object_keys(c.columns))) key (columns);
COMMENT ON VIEW pgcontext.collections IS 'Each collection, whether it is usable, and why not.';

CREATE OR REPLACE VIEW pgcontext.sources AS
SELECT s.collection, s.name AS source_name, s.id, s.revision, s.text_columns,
       s.version_column AS source_version_column, s.max_text_chars, s.allow_external,
       problem IS NULL AS usable, problem
FROM pgcontext._sources s, pgcontext._problem(s.collection, s.name, NULL) problem;
COMMENT ON VIEW pgcontext.sources IS 'Each source of text, whether it is usable, and why not.';

CREATE OR REPLACE VIEW pgcontext.filters AS
SELECT f.collection, f.name AS filter_key, f.revision, f.column_name, f.jsonb_path,
       problem IS NULL AS usable, problem
FROM pgcontext._filters f, pgcontext._problem(f.collection, NULL, f.name) problem;
COMMENT ON VIEW pgcontext.filters IS 'Each filter key, whether it is usable, and why not.';
