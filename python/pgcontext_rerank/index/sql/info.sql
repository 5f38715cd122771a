-- A search reads this first. It is a view, so that a dump of only the schema has it too.
CREATE OR REPLACE VIEW {{ p }}info AS
SELECT {{ format }} AS format, {{ analyzer.version }} AS analyzer, {{ analyzer.is_unicode | lower }} AS is_unicode,
       {{ language }}::pg_catalog.text AS language, '{{ "{" ~ dimensions | join(", ") ~ "}" }}'::text[] AS dimensions,
       pg_catalog.pg_typeof((NULL::{{ p }}vectors).vector)::pg_catalog.oid::bigint AS vector_type,
       {{ literal(schema_name) }}::text AS schema, ARRAY(SELECT DISTINCT part FROM {{ p }}completed) AS completed;

-- The rows with the chunks nearest to the vector in the setting pgcontext.question, by an HNSW index.
-- It is empty under a policy, where the scan would be used up by hidden rows, and would betray them.
CREATE OR REPLACE VIEW {{ p }}nearest_rows WITH (security_barrier) AS
SELECT * FROM (
    SELECT {{ key_names }} FROM {{ p }}vectors WHERE false
{% for size in ann_dimensions %}
    UNION (SELECT {{ key_names }} FROM {{ p }}vectors
           WHERE {{ pgvector }}.vector_dims(vector) OPERATOR(pg_catalog.=) {{ size }}
             AND (SELECT pg_catalog.cardinality(pg_catalog.current_setting('pgcontext.question', true)::real[])) OPERATOR(pg_catalog.=) {{ size }}
             AND model OPERATOR(pg_catalog.=) pg_catalog.current_setting('pgcontext.model', true)
           ORDER BY vector::{{ vector_type }}({{ size }}) OPERATOR({{ pgvector }}.<=>)
               (SELECT pg_catalog.current_setting('pgcontext.question', true)::real[]::{{ vector_type }})
           LIMIT pg_catalog.current_setting('pgcontext.count', true)::integer)
{% endfor %}
    ) c
WHERE NOT pg_catalog.row_security_active({{ literal(table) }}::pg_catalog.regclass)
  AND EXISTS (SELECT FROM {{ p }}source s WHERE {{ key_equals("s", "c") }} OFFSET 0);
