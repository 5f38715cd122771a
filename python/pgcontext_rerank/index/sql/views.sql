-- This reads the table as the caller, with the caller's policies and column privileges.
CREATE VIEW {{ p }}source WITH (security_invoker) AS
SELECT {% for each in key_columns %}{{ each }}::{{ key.types[loop.index0].name }} AS key{{ loop.index0 }},{{ "" if loop.last else " " }}{% endfor %}

       {{ text_bytes }} AS text_bytes,
       {{ fingerprint(p) }} AS fingerprint
FROM {{ "" if is_partitioned else "ONLY " }}{{ table }} t{{ " WHERE " ~ key_columns[0] ~ " IS NOT NULL" if tenant else "" }};

{% if is_distributed %}
-- The chunks of the caller's rows, as on one server. Shards are read with the caller's rights, so no view can
-- guard them. Name the roles that may search with GRANT SELECT on the tables chunks, vectors and pending.
-- Each of them can then read every tenant's words.
CREATE VIEW {{ p }}visible_chunks WITH (security_invoker) AS
SELECT {% for each in key.aliases %}s.{{ each }}, {% endfor %}s.text_bytes, c.number, c.span_start, c.span_end, c.text_digest, c.digest,
       c.sample_rank, c.n_words, c.is_truncated, c.words, v.vector,
       c.number IS NULL AND other.number IS NOT NULL AND p.key0 IS NULL AS is_stale
FROM {{ p }}source s
LEFT JOIN (SELECT DISTINCT * FROM {{ p }}pending) p ON {{ key_equals("p", "s") }}
LEFT JOIN {{ p }}chunks other ON {{ key_equals("other", "s") }} AND other.number OPERATOR(pg_catalog.=) 0
LEFT JOIN {{ p }}chunks c ON {{ key_equals("c", "s") }} AND c.fingerprint OPERATOR(pg_catalog.=) s.fingerprint AND p.key0 IS NULL
LEFT JOIN {{ p }}vectors v ON {{ key_equals("v", "s") }} AND v.digest OPERATOR(pg_catalog.=) c.digest
    AND v.model OPERATOR(pg_catalog.=) pg_catalog.current_setting('pgcontext.model', true);
{% else %}
-- The chunks of just the rows whose text the caller may read, with the vectors of the model that the
-- setting pgcontext.model names. A row whose chunks are missing or outdated appears once, with NULLs.
-- OFFSET 0 makes it look up each visible row, so that neither its time nor EXPLAIN tells of other chunks.
CREATE VIEW {{ p }}visible_chunks WITH (security_barrier) AS
SELECT {% for each in key.aliases %}s.{{ each }}, {% endfor %}s.text_bytes, c.*,
       c.number IS NULL AND EXISTS (SELECT FROM {{ p }}chunks other WHERE {{ key_equals("other", "s") }} OFFSET 0)
           AND NOT EXISTS (SELECT FROM {{ p }}pending p WHERE {{ key_equals("p", "s") }} OFFSET 0) AS is_stale
FROM {{ p }}source s LEFT JOIN LATERAL (
    SELECT number, span_start, span_end, text_digest, digest, sample_rank, n_words, is_truncated, words,
           (SELECT vector FROM {{ p }}vectors v
            WHERE {{ key_equals("v", "c") }} AND v.digest OPERATOR(pg_catalog.=) c.digest
              AND model OPERATOR(pg_catalog.=) (SELECT pg_catalog.current_setting('pgcontext.model', true))) AS vector
    FROM {{ p }}chunks c
    WHERE {{ key_equals("c", "s") }} AND c.fingerprint OPERATOR(pg_catalog.=) (SELECT s.fingerprint)
      AND NOT EXISTS (SELECT FROM {{ p }}pending p WHERE {{ key_equals("p", "s") }})
    OFFSET 0) c ON true;

-- The transaction that last wrote each of the caller's rows, by which `embed --follow` finds new work.
CREATE VIEW {{ p }}visible_writes WITH (security_barrier) AS
SELECT * FROM (SELECT {{ key_names }}, written_by FROM {{ p }}chunks WHERE number OPERATOR(pg_catalog.=) 0
               UNION ALL SELECT {{ key_names }}, pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())
               FROM {{ p }}pending) c
WHERE EXISTS (SELECT FROM {{ p }}source s WHERE {{ key_equals("s", "c") }} OFFSET 0);
{% endif %}
