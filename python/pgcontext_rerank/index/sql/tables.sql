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
    n_words integer NOT NULL,
    is_truncated boolean NOT NULL,
    words tsvector NOT NULL,
    PRIMARY KEY ({{ key_names }}, number)
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON {{ p }}chunks (written_by) WHERE number = 0;

{% if creates_vectors %}
-- A vector belongs to a chunk's content, so it outlives an edit elsewhere in the row.
{% if vector_type == "real[]" %}
-- Without pgvector it is a real[], which suits a few thousand chunks for each caller.
{% endif %}
CREATE TABLE {{ p }}vectors (
    {{ key_definitions }},
    digest bigint,
    model text COLLATE "C",
    vector {{ vector_type }} NOT NULL,
    PRIMARY KEY ({{ key_names }}, digest, model)
) WITH (toast_tuple_target = 8160);

{% endif %}
-- The rows whose chunks a trigger could not replace. A search reads their text instead.
CREATE TABLE {{ p }}pending ({{ key_definitions }});
CREATE INDEX ON {{ p }}pending ({{ key_names }});
ALTER TABLE {{ p }}pending REPLICA IDENTITY FULL;

-- This has 'words' once every row has been indexed, and a model's name once every chunk had its vector.
CREATE TABLE {{ p }}completed (part text NOT NULL);
ALTER TABLE {{ p }}completed REPLICA IDENTITY FULL;

-- Statistics would quote these columns.
ALTER TABLE {{ p }}chunks ALTER fingerprint SET STATISTICS 0, ALTER text_digest SET STATISTICS 0,
    ALTER digest SET STATISTICS 0, ALTER words SET STATISTICS 0;
ALTER TABLE {{ p }}vectors ALTER digest SET STATISTICS 0, ALTER vector SET STATISTICS 0;
