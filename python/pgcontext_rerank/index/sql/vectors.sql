-- A vector belongs to a chunk's content, so it outlives an edit elsewhere in the row.
{% if vector_type == "real[]" %}
-- Without pgvector it is a real[], which suits a few thousand chunks for each caller.
{% endif %}
CREATE TABLE {{ p }}{{ vectors_name | default("vectors") }} (
    {{ key_definitions }},
    digest bigint,
    model text COLLATE "C",
    vector {{ vector_type }} NOT NULL,
    PRIMARY KEY ({{ key_names }}, digest, model)
) WITH (toast_tuple_target = 8160);
