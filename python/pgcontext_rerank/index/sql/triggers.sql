{% macro differs() -%}
{{ p }}differs({% for each in text_columns %}{{ "" if loop.first else ", " }}OLD.{{ each }}::text, NEW.{{ each }}::text{% endfor %})
{%- if tenant %} OR {{ has_other_tenant }}{% endif %}
{%- endmacro %}
{% macro has_other_text() -%}
({% for each in text_columns %}{{ "" if loop.first else "\n          OR " }}OLD.{{ each }}::text COLLATE pg_catalog."C" IS DISTINCT FROM NEW.{{ each }}::text{% endfor %})
{%- endmacro %}
-- These are all that the table gains. They fire on a subscriber too, and before most triggers of yours.
-- At most one fires for a row. Those with OF cost nothing unless the UPDATE names their columns.
CREATE OR REPLACE TRIGGER _pgcontext_write AFTER INSERT OR DELETE ON {{ table }}
    FOR EACH ROW EXECUTE FUNCTION {{ p }}sync();
CREATE OR REPLACE TRIGGER _pgcontext_update AFTER UPDATE ON {{ table }} FOR EACH ROW
    WHEN ({{ differs() }})
    EXECUTE FUNCTION {{ p }}sync();
CREATE OR REPLACE TRIGGER _pgcontext_update_text AFTER UPDATE OF {{ text_columns | join(", ") }} ON {{ table }} FOR EACH ROW
    WHEN (NOT ({{ differs() }})
      AND {{ has_other_text() }})
    EXECUTE FUNCTION {{ p }}sync();
{% if tenant %}
-- Its argument says that the first of these columns is the tenant.
{% endif %}
CREATE OR REPLACE TRIGGER _pgcontext_update_key AFTER UPDATE OF {{ key_identifiers | join(", ") }} ON {{ table }} FOR EACH ROW
    WHEN (NOT ({{ has_same_key }}){{ " AND NOT " ~ has_other_tenant if tenant else "" }}
      AND NOT {{ has_other_text() }})
    EXECUTE FUNCTION {{ p }}sync({{ "'tenant'" if tenant else "" }});
{# On Citus it would fire on each shard, which cannot write to the others. #}
{% if not is_distributed %}
CREATE OR REPLACE TRIGGER _pgcontext_truncate AFTER TRUNCATE ON {{ table }} EXECUTE FUNCTION {{ p }}sync();
{% endif %}
{% for name in triggers if name != "_pgcontext_truncate" or not is_distributed %}
ALTER TABLE {{ table }} ENABLE ALWAYS TRIGGER {{ name }};
{% endfor %}
