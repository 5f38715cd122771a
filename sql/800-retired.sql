-- GRANT ... ON ALL FUNCTIONS or ALL TABLES IN SCHEMA puts a line for each object in a dump, and
-- that line must restore. So objects from earlier versions are kept even when nothing uses them.

CREATE OR REPLACE FUNCTION pgcontext._base_type(
    type_oid oid, OUT name text, OUT category text, OUT element oid, OUT operator_schema text)
LANGUAGE sql AS 'SELECT NULL, NULL, NULL::pg_catalog.oid, NULL';
COMMENT ON FUNCTION pgcontext._base_type IS 'Internal. Retired.';

CREATE OR REPLACE FUNCTION pgcontext._table(table_oid oid) RETURNS json
LANGUAGE sql RETURN NULL::json;
COMMENT ON FUNCTION pgcontext._table IS 'Internal. Retired.';

CREATE OR REPLACE FUNCTION pgcontext._retriever_problem(definition jsonb, columns jsonb) RETURNS text
LANGUAGE sql RETURN NULL;
COMMENT ON FUNCTION pgcontext._retriever_problem IS 'Internal. Retired.';

CREATE OR REPLACE FUNCTION pgcontext._waiting(
    search text, max_keys bigint, of_other_models boolean,
    OUT rows bigint, OUT keys text[], OUT model text, OUT is_under_policies boolean)
LANGUAGE sql AS 'SELECT NULL::pg_catalog.int8, NULL::pg_catalog.text[], NULL, NULL::pg_catalog.bool';
COMMENT ON FUNCTION pgcontext._waiting IS 'Internal. Retired.';

CREATE OR REPLACE FUNCTION pgcontext._fill(search text, keys text[]) RETURNS text[]
LANGUAGE sql RETURN NULL::text[];
COMMENT ON FUNCTION pgcontext._fill IS 'Internal. Retired.';

CREATE OR REPLACE VIEW pgcontext._stamps AS SELECT NULL::text AS name, NULL::text AS stamp WHERE false;
COMMENT ON VIEW pgcontext._stamps IS 'Internal. Retired.';
