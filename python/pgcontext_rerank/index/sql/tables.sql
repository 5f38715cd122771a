{% if creates_schema and not prefix %}
-- A schema of its own keeps the index out of sight of migration tools and REST layers.
CREATE SCHEMA {{ schema }};

{% elif creates_schema %}
-- The index shares this schema. If a migration tool manages it, have the tool ignore these names.
{% endif %}
-- Each row has at least one chunk, numbered from 0. The text itself is not stored.
CREATE TABLE {{ p }}chunks (
    {{ key_definitions }},
    number integer,
    span_start integer NOT NULL,
    span_end integer NOT NULL,
    fingerprint bigint NOT NULL,  -- This and the next are of the whole text, to show that it changed.
    text_digest bigint NOT NULL,
    digest bigint,                -- Of what a model reads. It is NULL for a blank text.
    written_by xid8 NOT NULL,
    sample_rank integer NOT NULL, -- The chunks with the lowest are a random sample.
    n_words integer NOT NULL,
    is_truncated boolean NOT NULL,
    words tsvector NOT NULL,
    PRIMARY KEY ({{ key_names }}, number)
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON {{ p }}chunks (written_by) WHERE number = 0;

{% if creates_vectors %}
{% include "vectors.sql" %}


{% endif %}
-- The rows whose chunks a trigger could not replace. A search reads their text instead.
CREATE TABLE {{ p }}pending ({{ key_definitions }}) WITH (parallel_workers = 0);
CREATE INDEX ON {{ p }}pending ({{ key_names }});
ALTER TABLE {{ p }}pending REPLICA IDENTITY FULL;

-- This has 'words' once every row has been indexed, and a model's name once every chunk had its vector.
CREATE TABLE {{ p }}completed (
    part text NOT NULL,
    trigger_state bigint,  -- While this is the same, no write has escaped the triggers.
    horizon xid8           -- The chunks that earlier transactions wrote have the model's vectors.
) WITH (parallel_workers = 0);
ALTER TABLE {{ p }}completed REPLICA IDENTITY FULL;

-- Statistics would quote these columns.
ALTER TABLE {{ p }}chunks ALTER fingerprint SET STATISTICS 0, ALTER text_digest SET STATISTICS 0,
    ALTER digest SET STATISTICS 0, ALTER words SET STATISTICS 0;
{% if creates_vectors or not is_distributed %}
ALTER TABLE {{ p }}vectors ALTER digest SET STATISTICS 0, ALTER vector SET STATISTICS 0;
{% endif %}
{% if is_distributed %}

{% for name in ("chunks", "vectors", "pending") if name != "vectors" or creates_vectors %}
SELECT pg_catalog.create_distributed_table({{ literal(p ~ name) }}, 'key0', colocate_with => {{ literal(table) }});
{% endfor %}
{% endif %}
