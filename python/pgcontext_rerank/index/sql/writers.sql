{# A session keeps its plans, and one that was made for an empty index would scan it for each row. #}
{% set definer = "LANGUAGE plpgsql SECURITY DEFINER\nSET search_path = pg_catalog, pg_temp SET enable_seqscan = off" %}
{% macro same_key(one, other) %}{{ key_equals(one, other) | replace("OPERATOR(pg_catalog.=)", "=") }}{% endmacro %}
-- This returns false if the row has chunks already. Its first chunk is the lock that keeps a trigger
-- and the backfill apart, so that the backfill need lock no row of the table.
CREATE FUNCTION {{ p }}add_chunks(
    k {{ p }}pending, title text, document text, known_digests bigint[] = NULL, known_words tsvector[] = NULL)
RETURNS boolean {{ definer }} AS {{ quote }}
DECLARE
    text_digest CONSTANT bigint := {{ p }}digest(document);
    is_truncated CONSTANT boolean := octet_length(document) > {{ max_chars }} AND length(document) > {{ max_chars }};
    chunk {{ p }}chunk;  number integer := 0;  digest bigint;  v tsvector;
BEGIN
    FOREACH chunk IN ARRAY {{ p }}split(title COLLATE "C", document) LOOP
        digest := CASE WHEN chunk.content COLLATE "C" ~ $$\S$$ THEN {{ p }}digest(chunk.content) END;
        v := coalesce(known_words[array_position(known_digests, digest)], {{ p }}words(chunk.content));
        INSERT INTO {{ p }}chunks VALUES (
            k.*, number, chunk.span_start, chunk.span_end, octet_length(document), text_digest, digest,
            pg_current_xact_id(), {{ n_words }}, is_truncated, v)
        ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
        number := number + 1;
    END LOOP;
    RETURN true;
END
{{ quote }};

CREATE FUNCTION {{ p }}prune_vectors(k {{ p }}pending) RETURNS void {{ definer }} AS {{ quote }}
BEGIN
    DELETE FROM {{ p }}vectors v WHERE {{ same_key("v", "k") }}
       AND digest NOT IN (SELECT digest FROM {{ p }}chunks c WHERE {{ same_key("c", "k") }} AND digest IS NOT NULL);
END
{{ quote }};

-- The old key is NULL for an INSERT, and the new one for a DELETE.
CREATE FUNCTION {{ p }}replace_row(old_key {{ p }}pending, new_key {{ p }}pending, title text, document text)
RETURNS void LANGUAGE plpgsql AS {{ quote }}
DECLARE
    digests bigint[];  known_words tsvector[];
BEGIN
    IF old_key IS NOT NULL THEN
        WITH old AS (DELETE FROM {{ p }}chunks c WHERE {{ same_key("c", "old_key") }} RETURNING digest, words)
        SELECT array_agg(digest), array_agg(words) INTO digests, known_words FROM old;
    END IF;
    WHILE new_key IS NOT NULL AND NOT {{ p }}add_chunks(new_key, title, document, digests, known_words) LOOP
        DELETE FROM {{ p }}chunks c WHERE {{ same_key("c", "new_key") }};
    END LOOP;
    IF old_key IS NOT NULL THEN
        IF new_key IS NOT NULL AND new_key <> old_key THEN
            INSERT INTO {{ p }}vectors SELECT new_key.*, digest, model, vector FROM {{ p }}vectors v
            WHERE {{ same_key("v", "old_key") }}
            ON CONFLICT DO NOTHING;
            PERFORM {{ p }}prune_vectors(new_key);
        END IF;
        PERFORM {{ p }}prune_vectors(old_key);
    END IF;
END
{{ quote }};

CREATE FUNCTION {{ p }}sync() RETURNS trigger {{ definer }} AS {{ quote }}
DECLARE
    old_key {{ p }}pending;  new_key {{ p }}pending;  title text;  document text;
    taken record;  is_pending boolean := false;
BEGIN
    IF current_setting('session_replication_role') = 'replica' THEN
        IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = {{ literal(p ~ "chunks") }}::regclass) THEN
            RETURN NULL;  -- The publisher sends its own index.
        END IF;
    END IF;
    IF TG_OP = 'TRUNCATE' THEN
        -- TRUNCATE of these could deadlock with a search.
        BEGIN
            DELETE FROM {{ p }}chunks;
            DELETE FROM {{ p }}vectors;
            DELETE FROM {{ p }}pending;
        EXCEPTION WHEN serialization_failure THEN
            NULL;  -- Nobody can read what is left, since its rows are gone.
        END;
        RETURN NULL;
    END IF;
    IF TG_OP <> 'DELETE' THEN
        taken := {{ p }}read_row(TG_RELID, NEW, true);
        new_key := taken.k;  title := taken.title;  document := taken.document;
    END IF;
    IF TG_OP <> 'INSERT' THEN
        taken := {{ p }}read_row(TG_RELID, OLD, pg_trigger_depth() > 1);
        old_key := taken.k;
        -- Another trigger may change a row before this one has seen its earlier change, which would then win.
        IF pg_trigger_depth() > 1 THEN
            is_pending := NOT EXISTS (SELECT FROM {{ p }}chunks c WHERE {{ same_key("c", "old_key") }}
                                      AND number = 0 AND text_digest = {{ p }}digest(taken.document));
        END IF;
    END IF;
    IF current_setting('transaction_isolation') IN ('read committed', 'read uncommitted') THEN
        PERFORM {{ p }}replace_row(old_key, new_key, title, document);
    ELSE
        BEGIN
            PERFORM {{ p }}replace_row(old_key, new_key, title, document);
        EXCEPTION WHEN serialization_failure THEN
            is_pending := true;  -- The backfill wrote this row after the transaction's snapshot.
        END;
    END IF;
    IF is_pending THEN
        INSERT INTO {{ p }}pending SELECT old_key.* WHERE old_key IS NOT NULL UNION SELECT new_key.* WHERE new_key IS NOT NULL;
    END IF;
    RETURN NULL;
END
{{ quote }};

-- `pgcontext-rerank init` and `embed` write through these, with add_chunks and prune_vectors.
CREATE FUNCTION {{ p }}clear_row(k {{ p }}pending) RETURNS void {{ definer }} AS {{ quote }}
BEGIN
    DELETE FROM {{ p }}pending c WHERE {{ same_key("c", "k") }};
    DELETE FROM {{ p }}chunks c WHERE {{ same_key("c", "k") }};
END
{{ quote }};

CREATE FUNCTION {{ p }}add_vector(k {{ p }}pending, chunk_digest bigint, model text, vector real[])
RETURNS boolean {{ definer }} AS {{ quote }}
BEGIN
    INSERT INTO {{ p }}vectors SELECT k.*, chunk_digest, model, vector::{{ vector_type }}
    WHERE EXISTS (SELECT FROM {{ p }}chunks c WHERE {{ same_key("c", "k") }} AND digest = chunk_digest)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END
{{ quote }};

CREATE FUNCTION {{ p }}complete(part text) RETURNS void {{ definer }} AS {{ quote }}
BEGIN
    INSERT INTO {{ p }}completed VALUES (part) ON CONFLICT DO NOTHING;
END
{{ quote }};

-- This compares each column's old and new text, but does not read the last if it is the same stored
-- value. A text that a trigger has just computed is not yet stored, so its size gives it away.
CREATE FUNCTION {{ p }}differs({% for _ in text_columns %}{{ "" if loop.first else ", " }}old{{ loop.index }} text, new{{ loop.index }} text{% endfor %})
RETURNS boolean LANGUAGE plpgsql STABLE AS {{ quote }}
BEGIN
{% for _ in text_columns %}
{% set old, new = "old" ~ loop.index, "new" ~ loop.index %}
    {{ "RETURN" if loop.first else "    OR" }}{% if loop.last %} ({{ is_same_stored_value.format(a=old, b=new) }}) IS NOT TRUE
       AND{% endif %} COALESCE({{ old }} OPERATOR(pg_catalog.<>) {{ new }} COLLATE pg_catalog."C", {{ old }} IS NOT NULL OR {{ new }} IS NOT NULL){{ ";" if loop.last else "" }}
{% endfor %}
END
{{ quote }};
