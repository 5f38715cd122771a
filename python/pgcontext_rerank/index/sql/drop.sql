-- This fails if something of yours depends on the index.
{% for name in triggers %}
DROP TRIGGER IF EXISTS {{ name }} ON {{ table }};
{% endfor %}
{% if is_distributed %}
DROP FUNCTION IF EXISTS {{ p }}sync CASCADE;  -- A moved shard's old copy keeps its triggers for a while.
{% endif %}
DROP VIEW IF EXISTS {{ p }}{{ views | join(", " ~ p) }};
DROP FUNCTION IF EXISTS {{ p }}{{ functions | reject("eq", "sync" if is_distributed else "") | join(", " ~ p) }};
DROP TYPE IF EXISTS {{ p }}chunk;
DROP TABLE IF EXISTS {{ p }}{{ tables | reject("eq", "vectors" if keeps_vectors else "") | join(", " ~ p) }};
{% if drops_schema and not prefix %}
DROP SCHEMA {{ schema }};
{% endif %}
