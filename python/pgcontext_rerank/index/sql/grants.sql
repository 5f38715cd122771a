-- The views show only the caller's rows, and the functions can write only what the caller could.
{% if not prefix %}
GRANT USAGE ON SCHEMA {{ schema }} TO PUBLIC;
{% endif %}
GRANT SELECT ON {{ p }}{{ own_views | join(",\n    " ~ p) }} TO PUBLIC;
GRANT EXECUTE ON FUNCTION {{ p }}{{ functions | join(",\n    " ~ p) }} TO PUBLIC;
