-- The index gets another key, so its vectors are copied. That reads the table, but does not yet lock it.
{% set vectors_name = "new_vectors" %}
{% include "vectors.sql" %}

INSERT INTO {{ p }}new_vectors SELECT {{ key_columns | join(", ") }}, v.digest, v.model, v.vector
FROM {{ table }} t JOIN {{ p }}vectors v ON {{ same_row }}
WHERE {{ key_columns[0] }} IS NOT NULL;
