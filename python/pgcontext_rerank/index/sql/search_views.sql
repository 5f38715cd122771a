{% macro setting(name, type) %}pg_catalog.current_setting('pgcontext.{{ name }}', true)::{{ type }}{% endmacro %}
{% set the_tenant = "NULLIF(" ~ setting("tenant", "text") ~ ", '')::" ~ tenant.input_name if tenant else "" %}
{% macro of_tenant(alias) %}{{ alias ~ ".key0 OPERATOR(" ~ tenant.operator_schema ~ ".=) " ~ the_tenant if tenant else "true" }}{% endmacro %}
{# The second test reads no row, but needs the caller's privileges on the table. #}
{% set sees_all_rows = "(SELECT sees_all_rows AND (SELECT true FROM " ~ p ~ "source LIMIT 0) IS NULL FROM " ~ p ~ "info)" %}
{% set question = "(SELECT " ~ setting("question", "real[]") ~ "::" ~ vector_type ~ ")" %}
{# With no statistics, the planner takes entries to be narrow, and might put them in a hash table in place of the
   rows. It expects a function to pass a third of those. OFFSET '0' keeps the subquery apart, yet parallel. #}
{% set visible_rows %}{{ p }}source s WHERE {{ of_tenant("s") }} AND pg_catalog.booleq(s.key0 IS NOT NULL, true) OFFSET '0'{% endset %}
{% set none_pending %}NOT EXISTS (SELECT FROM {{ p }}pending p WHERE {{ of_tenant("p") }}
                        AND EXISTS (SELECT FROM {{ p }}source s WHERE {{ key_equals("s", "p") }} OFFSET 0) OFFSET 0){% endset %}
{% macro lowest_ranks(count) -%}
(SELECT {{ key_names }}, sample_rank FROM {{ p }}chunks c WHERE {{ of_tenant("c") }} AND number OPERATOR(pg_catalog.=) 0
                   ORDER BY sample_rank, {{ key_names }} LIMIT {{ count }}) c,
         LATERAL (SELECT text_bytes FROM {{ p }}source s WHERE {{ key_equals("s", "c") }} OFFSET 0) s
{%- endmacro %}
{% macro nearest(vectors) -%}
SELECT * FROM (
        SELECT {% for each in key.aliases %}v.{{ each }}, {% endfor %}v.digest, {{ distance("v.vector", question) }} AS distance
        FROM {{ vectors }} AND model OPERATOR(pg_catalog.=) (SELECT {{ setting("model", "text") }})
        ORDER BY distance, {% for each in key.aliases %}v.{{ each }}, {% endfor %}v.digest LIMIT {{ setting("n_chunks", "bigint") }}) nearest
{%- endmacro %}
-- These views are quicker ways to parts of visible_chunks. They take their arguments as settings.

-- The chunks that match pgcontext.candidates, with a sample of the others, each with the terms that it has.
-- The first half reads indexes of all the chunks, so it is empty under a policy: they would betray hidden rows.
-- The second looks up each visible row, in a form that can run in parallel. No caller's condition passes
-- its OFFSET. A row that lacks current chunks has NULLs, and so does every row while any is pending.
CREATE OR REPLACE VIEW {{ p }}matching_chunks WITH (security_barrier) AS
SELECT * FROM (
    SELECT {{ key_names }}, span_start, span_end, text_digest, {{ match }}
    FROM {{ p }}chunks c
    WHERE words OPERATOR(pg_catalog.@@) {{ arguments.candidates }}
{% if tenant %}
          AND ARRAY[key0::{{ tenant.input_name }}] OPERATOR(pg_catalog.@>) (SELECT ARRAY[{{ the_tenant }}])
{% endif %}
       OR {{ of_tenant("c") }} AND sample_rank OPERATOR(pg_catalog.>=) (SELECT 0)
          AND sample_rank OPERATOR(pg_catalog.<=) {{ arguments.sample_rank }}
    OFFSET 0) open
WHERE {{ sees_all_rows }}
UNION ALL
SELECT * FROM (
    SELECT {% for each in key.aliases %}s.{{ each }}, {% endfor %}span_start, span_end, text_digest, {{ match }}
    FROM (SELECT * FROM {{ visible_rows }}) s
    LEFT JOIN {{ p }}chunks c ON {{ key_equals("c", "s") }} AND c.fingerprint OPERATOR(pg_catalog.=) s.fingerprint
        AND {{ none_pending }}
    WHERE {{ is_kept }}
    OFFSET 0) guarded
WHERE NOT (SELECT sees_all_rows FROM {{ p }}info);

-- The {{ sample_size }} of the caller's rows that have the lowest ranks, which are a random sample. An index gives them
-- if the caller sees at least half of the table. A probe of its first rows lets most other callers skip it.
CREATE OR REPLACE VIEW {{ p }}sampled_rows WITH (security_barrier) AS
WITH indexed AS MATERIALIZED (
    SELECT * FROM (
        SELECT * FROM {{ lowest_ranks(2 * sample_size) }}
        ORDER BY sample_rank, {{ key_names }} LIMIT {{ sample_size }}) sampled
    WHERE {{ sees_all_rows }}
       OR (SELECT horizons IS NOT NULL FROM {{ p }}info) AND pg_catalog.to_regclass({{ literal(p ~ "by_sample_rank") }}) IS NOT NULL
          AND {{ none_pending }}
          AND (SELECT pg_catalog.count(*) FROM {{ lowest_ranks(16) }}) OPERATOR(pg_catalog.>=) 4),
outcome AS MATERIALIZED (
    SELECT pg_catalog.count(*) OPERATOR(pg_catalog.=) {{ sample_size }} OR (SELECT sees_all_rows FROM {{ p }}info) AS is_whole FROM indexed)
SELECT * FROM indexed WHERE (SELECT is_whole FROM outcome)
UNION ALL
SELECT * FROM (
    SELECT {{ key_names }}, {{ p }}sample_rank(ROW({{ key_names }})::{{ p }}pending, 0) AS sample_rank, text_bytes
    FROM {{ p }}source s WHERE {{ of_tenant("s") }} ORDER BY sample_rank, {{ key_names }} LIMIT {{ sample_size }}) scanned
WHERE NOT (SELECT is_whole FROM outcome);

-- The pgcontext.n_rows rows that are nearest to pgcontext.question. It is empty if the nearest
-- pgcontext.n_chunks chunks are of too few rows to tell, or if one of those vectors has outlived its chunk.
-- The LEFT JOIN makes it start from the rows, even where the planner has no statistics.
CREATE OR REPLACE VIEW {{ p }}exact_nearest_rows WITH (security_barrier) AS
WITH nearest AS (
    {{ nearest(p ~ "vectors v WHERE " ~ of_tenant("v")) }}
    WHERE {{ sees_all_rows }}
    UNION ALL
    {{ nearest("(SELECT " ~ key_names ~ " FROM " ~ visible_rows ~ ") s\n        LEFT JOIN " ~ p ~ "vectors v ON " ~ key_equals("v", "s")) }}
    WHERE digest IS NOT NULL AND NOT (SELECT sees_all_rows FROM {{ p }}info)),
best AS (
    SELECT * FROM (SELECT DISTINCT ON ({{ key_names }}) * FROM nearest ORDER BY {{ key_names }}, distance) by_row
    ORDER BY distance, {{ key_names }} LIMIT {{ setting("n_rows", "bigint") }})
SELECT {{ key_names }} FROM best
WHERE ((SELECT pg_catalog.count(*) FROM nearest) OPERATOR(pg_catalog.<) {{ setting("n_chunks", "bigint") }}
       OR (SELECT pg_catalog.count(*) FROM best) OPERATOR(pg_catalog.=) {{ setting("n_rows", "bigint") }})
  AND NOT EXISTS (SELECT FROM best WHERE NOT EXISTS (
      SELECT FROM {{ p }}visible_chunks c WHERE {{ key_equals("c", "best") }} AND c.digest OPERATOR(pg_catalog.=) best.digest OFFSET 0));

-- The rows of about the nearest pgcontext.n_chunks chunks, by an HNSW index.
-- It is empty under a policy, where the scan would be used up by hidden rows, and would betray them.
CREATE OR REPLACE VIEW {{ p }}nearest_rows WITH (security_barrier) AS
SELECT * FROM (
    SELECT {{ key_names }} FROM {{ p }}vectors WHERE false
{% for size in ann_dimensions %}
    UNION (SELECT {{ key_names }} FROM {{ p }}vectors
           WHERE {{ pgvector }}.vector_dims(vector) OPERATOR(pg_catalog.=) {{ size }}
             AND (SELECT pg_catalog.cardinality({{ setting("question", "real[]") }})) OPERATOR(pg_catalog.=) {{ size }}
             AND model OPERATOR(pg_catalog.=) {{ setting("model", "text") }}
           ORDER BY vector::{{ vector_type }}({{ size }}) OPERATOR({{ pgvector }}.<=>) {{ question }}
           LIMIT {{ setting("n_chunks", "bigint") }})
{% endfor %}
    ) c
WHERE NOT pg_catalog.row_security_active({{ literal(table) }}::pg_catalog.regclass)
  AND EXISTS (SELECT FROM {{ p }}source s WHERE {{ key_equals("s", "c") }} OFFSET 0);
