-- None of this has CASCADE, so it fails if something of yours depends on the index.
{% for name in triggers if drops_triggers %}
DROP TRIGGER IF EXISTS {{ name }} ON {{ table }};
{% endfor %}
DROP VIEW IF EXISTS {{ p }}{{ views | join(", " ~ p) }};
DROP FUNCTION IF EXISTS {{ p }}{{ functions | join(", " ~ p) }};
DROP TYPE IF EXISTS {{ p }}chunk;
DROP TABLE IF EXISTS {{ p }}{{ tables | reject("eq", "vectors" if keeps_vectors else "") | join(", " ~ p) }};
{% if drops_schema and not prefix %}
DROP SCHEMA {{ schema }};
{% endif %}
