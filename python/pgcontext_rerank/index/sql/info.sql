-- A search reads this first. It is a view, so that a dump of only the schema has it too.
CREATE OR REPLACE VIEW {{ p }}info AS
SELECT {{ format }} AS format, {{ analyzer.version }} AS analyzer, {{ analyzer.is_unicode | lower }} AS is_unicode,
       {{ language }}::pg_catalog.text AS language, '{{ "{" ~ dimensions | join(", ") ~ "}" }}'::text[] AS dimensions,
       pg_catalog.pg_typeof((NULL::{{ p }}vectors).vector)::pg_catalog.oid::bigint AS vector_type,
       {{ literal(preset) if preset else "NULL" }}::text AS preset,
       {{ literal(schema_name) }}::text AS schema, ARRAY(SELECT DISTINCT part FROM {{ p }}completed) AS completed,
{% if is_distributed %}
       NULL::bigint AS trigger_state, NULL::text AS horizons, false AS sees_all_rows;
{% else %}
       state AS trigger_state,
       (SELECT pg_catalog.json_object_agg(part, horizon) FROM {{ p }}completed
        WHERE is_verified AND trigger_state OPERATOR(pg_catalog.=) state)::text AS horizons,
       -- Whether the caller may read every row, and the chunks are known to be those of the rows.
       is_verified AND NOT pg_catalog.row_security_active({{ p }}indexed_table())
           AND NOT EXISTS (SELECT FROM {{ p }}pending)
           AND pg_catalog.to_regclass({{ literal(p ~ "by_word") }}) IS NOT NULL AS sees_all_rows
FROM {{ p }}trigger_state() state, LATERAL (
    SELECT pg_catalog.bool_and((trigger_state OPERATOR(pg_catalog.=) state) IS TRUE) IS TRUE
    FROM {{ p }}completed WHERE part OPERATOR(pg_catalog.=) 'words') words (is_verified);
{% endif %}
