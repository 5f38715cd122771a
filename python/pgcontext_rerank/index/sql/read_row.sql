-- This takes the key, the title and the text from a row. If a column has been renamed, it finds the
-- names through the triggers, which is slower. `pgcontext-rerank init` then writes it afresh.
CREATE OR REPLACE FUNCTION {{ p }}read_row(
    relation oid, t anyelement, with_text boolean, OUT k {{ p }}pending, OUT title text, OUT document text)
LANGUAGE plpgsql STABLE AS {{ quote }}
DECLARE
    root CONSTANT oid := coalesce(pg_partition_root(relation), relation);
    keys text[];  texts text[];
BEGIN
{% for name, attnum in attnums.items() %}
    {{ "IF" if loop.first else "   AND" }} (pg_identify_object_as_address('pg_class'::regclass, root, {{ attnum }})).object_names[3] = {{ literal(name) }}
{% endfor %}
    THEN
        k := ROW({{ key_columns | join(", ") }});
        IF with_text THEN
            title := {{ title }};
            document := {{ text }};
        END IF;
        RETURN;
    END IF;
    SELECT array_agg('($1).' || quote_ident(attname) ORDER BY n) FILTER (WHERE tgname = '_pgcontext_update_key'),
           array_agg('($1).' || quote_ident(attname) || '::text' ORDER BY n) FILTER (WHERE tgname = '_pgcontext_update_text')
    INTO keys, texts
    FROM pg_trigger, unnest(tgattr) WITH ORDINALITY listed (number, n), pg_attribute
    WHERE tgrelid = relation AND (attrelid, attnum) = (relation, number);
    IF keys IS NOT NULL AND texts IS NOT NULL THEN
        EXECUTE 'SELECT ' || array_to_string(keys, ', ') INTO k USING t;
        EXECUTE 'SELECT concat_ws(chr(10), ' || array_to_string(trim_array(texts, 1) || 'NULL'::text, ', ')
             || '), concat_ws(chr(10), ' || array_to_string(texts, ', ') || ')' INTO title, document USING t;
    END IF;
END
{{ quote }};
