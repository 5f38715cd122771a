-- The table's index belongs to a former owner, whose rights this role lacks. So this builds another,
-- with a copy of its vectors. The old one is no longer kept up, and its owner should drop it.
{% for model in models %}
SELECT pg_catalog.set_config('pgcontext.model', {{ literal(model) }}, false);
INSERT INTO {{ p }}vectors SELECT {{ key_names }}, digest, {{ literal(model) }}, vector::real[]::{{ vector_type }}
FROM {{ old }}visible_chunks WHERE vector IS NOT NULL ON CONFLICT DO NOTHING;
INSERT INTO {{ p }}completed VALUES ({{ literal(model) }});
{% endfor %}
