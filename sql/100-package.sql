@package;
COMMENT ON FUNCTION pgcontext._source IS 'Internal. The source of one module of the embedded packages.';
COMMENT ON FUNCTION pgcontext._load IS 'Internal. Loads the embedded Python packages.';

-- The request tables are tiny just after a cleanup. A plan cached then must still use the indexes
-- once they have grown.
CREATE OR REPLACE FUNCTION pgcontext._gate() RETURNS void
LANGUAGE plpython3u VOLATILE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS @python(gate.enter);
COMMENT ON FUNCTION pgcontext._gate IS 'Internal. Runs the one statement that a public function left for it.';

CREATE OR REPLACE FUNCTION pgcontext._roll_back() RETURNS integer
LANGUAGE plpython3u VOLATILE AS @python(session.run_step);
COMMENT ON FUNCTION pgcontext._roll_back IS 'Internal. Runs the step that a public function left for it, to be rolled back.';

-- Row-level security would break a database owner's pg_dump, so a trigger keeps
-- pg_write_all_data out of the registrations.
CREATE OR REPLACE FUNCTION pgcontext._refuse_direct_write() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE') THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('table pgcontext.%I is internal', TG_TABLE_NAME),
            HINT = 'Call the extension''s public functions.';
    END IF;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION pgcontext._refuse_direct_write IS 'Internal. Guards the registration tables.';

-- PL/Python receives jsonb as text, and 9 KB of 1e131071 print as 131 MB. This only
-- makes the conversion safe; the exact limits are checked after it.
CREATE OR REPLACE FUNCTION pgcontext._bounded(document jsonb, field text) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    max_bytes CONSTANT integer := 8 * 1024 * 1024;
    absurd boolean;
    digits bigint;
BEGIN
    document := document #> '{}';  -- Decompresses it.
    IF pg_column_size(document) <= max_bytes AND NOT document @? 'strict $.**{65}' THEN
        -- A number of ordinary size prints about as long as it was written.
        IF NOT document @? 'strict $.** ? (@.type() == "number").abs() ? (@ > 1e17 || @ < 1e-17)' THEN
            RETURN document;
        END IF;
        SELECT bool_or(is_absurd), sum(length(n::text)) FILTER (WHERE NOT is_absurd)
        INTO absurd, digits
        -- jsonb_path_query() would take quadratic time.
        FROM jsonb_array_elements(jsonb_path_query_array(document, 'strict $.** ? (@.type() == "number")')) number,
             LATERAL (SELECT number::numeric) numbers (n),
             LATERAL (SELECT abs(n) >= 1e1000 OR scale(n) > 1000) verdict (is_absurd);
        IF absurd THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('pgcontext: %s holds a number that is out of range', field),
                HINT = 'Give numbers that fit double precision.';
        ELSIF coalesce(digits, 0) <= max_bytes THEN
            RETURN document;
        END IF;
    END IF;
    RAISE program_limit_exceeded USING
        MESSAGE = format('pgcontext: %s is too large or nested too deeply', field),
        HINT = 'Send less in one call.';
END
$$;
COMMENT ON FUNCTION pgcontext._bounded IS 'Internal. Refuses JSON that would be huge as text.';

CREATE OR REPLACE FUNCTION pgcontext._text(value anyelement) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp
SET DateStyle = 'ISO, YMD' SET TimeZone = 'UTC' SET IntervalStyle = 'iso_8601'
SET extra_float_digits = 1 SET bytea_output = 'hex' SET lc_monetary = 'C'
AS 'BEGIN RETURN value::text; END';
COMMENT ON FUNCTION pgcontext._text IS 'Internal. Prints a value in a form that no session setting changes.';
