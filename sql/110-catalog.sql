-- These read catalogs only, never a source table, so they may pin search_path.

CREATE OR REPLACE FUNCTION pgcontext._base_type(
    type_oid oid, OUT name text, OUT category text, OUT element oid, OUT operator_schema text)
LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    base record;
BEGIN
    LOOP
        SELECT typname, typnamespace, typcategory, typelem, typbasetype INTO STRICT base
        FROM pg_type WHERE oid = type_oid;
        EXIT WHEN base.typbasetype = 0;
        type_oid := base.typbasetype;
    END LOOP;
    name := base.typnamespace::regnamespace || '.' || quote_ident(base.typname);
    category := base.typcategory;
    element := base.typelem;
    operator_schema := 'pg_catalog';
    -- Anyone can define an = for a type, but only a superuser its operator class.
    IF base.typnamespace <> 'pg_catalog'::regnamespace THEN
        operator_schema := coalesce(
            (SELECT opcnamespace::regnamespace::text FROM pg_opclass
             WHERE opcintype = type_oid AND opcdefault
               AND opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')),
            operator_schema);
    END IF;
END
$$;
COMMENT ON FUNCTION pgcontext._base_type IS 'Internal. A type without its domains, and where its operators are.';

-- Names come from pg_identify_object_as_address(), which like the parser sees the latest
-- catalog even when the transaction's snapshot is older.
CREATE OR REPLACE FUNCTION pgcontext._table(table_oid oid) RETURNS json
LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
SET quote_all_identifiers = off AS $$
DECLARE
    names CONSTANT text[] := (pg_identify_object_as_address('pg_class'::regclass, table_oid, 0)).object_names;
BEGIN
    RETURN (
        SELECT json_build_object(
            'oid', c.oid, 'schema', names[1], 'name', names[2], 'owner', c.relowner,
            'is_durable_table', c.relkind IN ('r', 'p') AND c.relpersistence <> 't',
            'key', (SELECT conkey FROM pg_constraint WHERE conrelid = table_oid AND contype = 'p'),
            'columns', (
                SELECT json_object_agg(
                    (pg_identify_object_as_address('pg_class'::regclass, table_oid, attnum)).object_names[3],
                    json_build_object(
                        'attnum', attnum, 'type_oid', atttypid, 'type', format_type(atttypid, -1),
                        'typmod', atttypmod, 'collation_oid', attcollation,
                        'collation', attcollation::regcollation))
                FROM pg_attribute WHERE attrelid = table_oid AND attnum > 0 AND NOT attisdropped))
        FROM pg_class c WHERE c.oid = table_oid AND names IS NOT NULL);
END
$$;
COMMENT ON FUNCTION pgcontext._table IS 'Internal. A table and its columns, as they are now.';

CREATE OR REPLACE FUNCTION pgcontext._describe(collection_name text) RETURNS json
LANGUAGE plpgsql STABLE STRICT
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    state record;
BEGIN
    SELECT to_json(c) AS collection, c.table_oid,
           c.installation = (SELECT marker FROM pgcontext._installation) AS is_pinned,
           (SELECT oid FROM pg_class
            WHERE relname = c.table_name::name
              AND relnamespace = to_regnamespace(quote_ident(c.table_schema))) AS oid_by_name,
           (SELECT json_object_agg(s.name, s) FROM pgcontext._sources s
            WHERE s.collection = collection_name) AS sources,
           (SELECT json_object_agg(f.name, f) FROM pgcontext._filters f
            WHERE f.collection = collection_name) AS filters
    INTO state FROM pgcontext._collections c WHERE c.name = collection_name;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN json_build_object(
        'collection', state.collection, 'is_pinned', state.is_pinned,
        'oid_by_name', state.oid_by_name, 'sources', state.sources, 'filters', state.filters,
        'table', coalesce(CASE WHEN state.is_pinned THEN pgcontext._table(state.table_oid) END,
                          pgcontext._table(state.oid_by_name)));
END
$$;
COMMENT ON FUNCTION pgcontext._describe IS 'Internal. A collection''s registrations beside its table.';

-- The identity of every row version that _describe() reads, at a third of its cost. Under
-- an older snapshot the rows could stand still while the names change, so there is none.
CREATE OR REPLACE VIEW pgcontext._stamps AS
SELECT c.name, concat(
    c.xmin, c.ctid, n.xmin, n.ctid, t.xmin, t.ctid,
    ARRAY(SELECT concat(  -- Only what users made can be renamed.
              xmin, ctid,
              CASE WHEN atttypid >= 16384 THEN pg_identify_object('pg_type'::regclass, atttypid, 0) END,
              CASE WHEN attcollation >= 16384 THEN pg_identify_object('pg_collation'::regclass, attcollation, 0) END)
          FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0),
    ARRAY(SELECT oid FROM pg_constraint WHERE conrelid = t.oid AND contype = 'p'),
    ARRAY(SELECT concat(xmin, ctid) FROM pgcontext._sources WHERE collection = c.name),
    ARRAY(SELECT concat(xmin, ctid) FROM pgcontext._filters WHERE collection = c.name)) AS stamp
FROM pgcontext._collections c
JOIN pg_namespace n ON n.nspname = c.table_schema::name
JOIN pg_class t ON t.relname = c.table_name::name AND t.relnamespace = n.oid
WHERE current_setting('transaction_isolation') = 'read committed';
COMMENT ON VIEW pgcontext._stamps IS 'Internal. Changes whenever a collection''s description does.';
