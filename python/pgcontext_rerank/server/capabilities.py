"""Queries for what a role may do and use, so that the console offers only that."""

from pgcontext_engine.sources.datatypes import FIRST_USER_OID
from pgcontext_engine.storage import index, tsvector_column, vector_column

OWN_TABLES = f"""
    SELECT oid FROM pg_class c
    WHERE relkind IN ('r', 'p', 'v', 'm') AND relpersistence <> 't' AND NOT relispartition
      AND oid >= {FIRST_USER_OID}
      AND pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
      AND NOT starts_with(relname, 'pgcontext_') AND NOT starts_with(relnamespace::regnamespace::text, 'pgcontext_')
      AND EXISTS (SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
                  WHERE attrelid = c.oid AND attnum > 0 AND typcategory = 'S')"""
CALLER_WITHOUT_EXTENSION = """
    SELECT json_build_object('role', current_user, 'may', '{}'::text[], 'own_searches', '{}'::text[])::text"""
CALLER = f"""
    WITH granted AS (
        SELECT proname FROM pg_proc WHERE pronamespace = 'pgcontext'::regnamespace
        GROUP BY proname HAVING bool_and(has_function_privilege(oid, 'EXECUTE')))
    SELECT json_build_object(
        'role', current_user,
        'may', ARRAY(
            SELECT proname FROM granted
            WHERE proname IN ('register_retriever', 'certify_retriever', 'decertify_retriever', 'drop_search')
               OR proname = 'create_search' AND 'create_collection' IN (TABLE granted) AND EXISTS ({OWN_TABLES})
            ORDER BY 1),
        'own_searches', ARRAY(
            SELECT name FROM pgcontext._collections
            LEFT JOIN (pg_class c JOIN pg_namespace n ON n.oid = relnamespace)
                ON (nspname, relname) = (table_schema, table_name)
            WHERE is_search AND pg_has_role(coalesce(relowner, 'pg_database_owner'::regrole), 'USAGE')
            ORDER BY 1))::text"""
MODELS = """(
    SELECT coalesce(json_agg(json_build_object('name', {0}, 'model', model, 'external', external IS TRUE,
                                               'max_candidates', max_candidates) ORDER BY {0}), '[]')
    FROM pgcontext.{0}s WHERE usable AND coalesce(pgcontext._has_any_role(allowed_roles), external IS NOT TRUE))"""
_VECTORS = vector_column.DEFAULT_NAME
INIT_COLUMNS = [tsvector_column.DEFAULT_NAME, _VECTORS, vector_column.model_column(_VECTORS)]
# $1 is INIT_COLUMNS.
CHOICES = f"""
    SELECT json_build_object(
        'tables', ARRAY(
            SELECT json_build_object(
                'name', own.oid::regclass,
                'needs_key', NOT EXISTS (SELECT FROM pg_index WHERE indrelid = own.oid AND indisprimary),
                'has_vectors', text_attnums IS NOT NULL OR bool_or(attname = ($1::name[])[2] AND typname <> 'tsvector'),
                'indexed_text', json_agg(attname ORDER BY array_position(text_attnums, attnum))
                    FILTER (WHERE attnum = ANY (text_attnums)),
                'columns', json_agg(json_build_object(
                    'name', attname, 'is_text', typcategory = 'S',
                    'is_prepared', EXISTS (
                        SELECT FROM pg_attribute made
                        JOIN pg_attrdef f ON (adrelid, adnum) = (made.attrelid, made.attnum)
                        JOIN pg_depend ON (classid, objid, refobjid) = (f.tableoid, f.oid, own.oid)
                        WHERE (made.attrelid, made.attname, refobjsubid) = (own.oid, ($1::name[])[1], a.attnum))
                    ) ORDER BY attnum) FILTER (WHERE attname <> ALL ($1::name[])))
            FROM ({OWN_TABLES}) own
            LEFT JOIN (SELECT tgrelid, tgattr::int2[] FROM pg_trigger
                       WHERE tgname = '{index.TEXT_TRIGGER}' AND tgparentid = 0)
                indexed (table_oid, text_attnums) ON table_oid = own.oid
            JOIN pg_attribute a ON attrelid = own.oid AND attnum > 0 JOIN pg_type t ON t.oid = atttypid
            GROUP BY own.oid, text_attnums ORDER BY own.oid::regclass::text),
        'sources', ARRAY(
            SELECT json_build_object(
                'collection', collection, 'source', source_name, 'text_columns', text_columns,
                'table', format('%I.%I', table_schema, table_name), 'key_columns', key_columns)
            FROM pgcontext.sources s JOIN pgcontext.collections USING (collection)
            WHERE s.usable ORDER BY collection, source_name LIMIT 100),
        'rerankers', {MODELS.format("reranker")},
        'embedders', {MODELS.format("embedder")},
        'languages', ARRAY(SELECT oid::regconfig::text FROM pg_ts_config ORDER BY 1))::text"""
