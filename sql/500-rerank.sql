-- PL/Python takes no polymorphic arguments. Wrappers pass the keys as text, and look the
-- results up by position. They run under the caller's search_path, so they qualify every name.

CREATE OR REPLACE FUNCTION pgcontext._rerank(
    text, text, text, text[], text, integer, float8, jsonb, text, integer,
    OUT scores float8[], OUT input_ranks integer[], OUT truncated boolean[],
    OUT model text, OUT status text, OUT degraded_reason text)
LANGUAGE plpython3u VOLATILE AS @python(reranking.rerank);
COMMENT ON FUNCTION pgcontext._rerank IS 'Internal. See rerank.';

-- As text, the JSON "a" and ["a"] would match no row whose key is a, and give no error.
CREATE OR REPLACE FUNCTION pgcontext._json_keys(collection text, keys jsonb[]) RETURNS text[]
LANGUAGE sql STABLE STRICT
RETURN CASE WHEN (
        SELECT count(*) = 1 AND bool_and(typcategory = 'S')
        FROM pgcontext._collections, jsonb_each(columns) LEFT JOIN pg_type t ON t.oid = (value ->> 'type_oid')::oid
        WHERE name = collection) AND array_ndims(keys) = 1
    THEN ARRAY(
        SELECT CASE WHEN key @? 'strict $ ? (@.type() == "array" && @.size() == 1)' THEN key ->> 0 ELSE key #>> '{}' END
        FROM unnest(keys) key)
    ELSE keys::text[] END;
COMMENT ON FUNCTION pgcontext._json_keys IS 'Internal. Keys that were given as JSON, as text.';

CREATE OR REPLACE FUNCTION pgcontext.rerank(
    collection text, source_name text, query text, keys anycompatiblearray, reranker text,
    top_n integer = NULL, min_score float8 = NULL, filter jsonb = NULL,
    failure_policy text = 'require_reranker', timeout_millis integer = 10000)
RETURNS TABLE (key anycompatible, rank integer, score float8, input_rank integer,
               truncated boolean, model text, status text, degraded_reason text)
LANGUAGE plpgsql VOLATILE ROWS 20 AS $$
DECLARE
    texts pg_catalog.text[];
BEGIN
    keys := keys[:];  -- Subscripts now start at 1.
    -- These are int4[], int8[], text[] and uuid[], whose text no setting changes.
    IF pg_catalog.pg_typeof(keys)::pg_catalog.oid OPERATOR(pg_catalog.=) ANY ('{1007,1016,1009,2951}') THEN
        texts := keys;
    ELSE
        PERFORM pgcontext._bounded(pg_catalog.to_jsonb(keys), 'keys');
        texts := pgcontext._text(keys);
        IF pg_catalog.pg_typeof(keys) OPERATOR(pg_catalog.=) 'pg_catalog.jsonb[]'::pg_catalog.regtype THEN
            texts := pgcontext._json_keys(collection, texts::pg_catalog.jsonb[]);
        END IF;
    END IF;
    RETURN QUERY
    SELECT keys[r.input_ranks[n]], n, r.scores[n], r.input_ranks[n], r.truncated[n],
           r.model, r.status, r.degraded_reason
    FROM pgcontext._rerank(
        collection, source_name, query, texts, reranker, top_n, min_score,
        pgcontext._bounded(filter, 'filter'), failure_policy, timeout_millis) r,
        pg_catalog.generate_subscripts(r.input_ranks, 1) n;
END
$$;
COMMENT ON FUNCTION pgcontext.rerank IS
    'Has a worker score the rows that the caller may read, rechecks them, and returns them best first.';

CREATE OR REPLACE FUNCTION pgcontext.rerank_texts(
    query text, documents text[], reranker text, top_n integer = NULL, min_score float8 = NULL,
    failure_policy text = 'require_reranker', timeout_millis integer = 10000)
RETURNS TABLE (original_index integer, document text, score float8)
LANGUAGE plpython3u VOLATILE ROWS 20 AS @python(reranking.rerank_texts);
COMMENT ON FUNCTION pgcontext.rerank_texts IS 'Has a worker score the given texts, and returns them best first.';

CREATE OR REPLACE FUNCTION pgcontext._fuse(jsonb, jsonb, integer)
RETURNS jsonb LANGUAGE plpython3u IMMUTABLE AS @python(fusion.fuse);
COMMENT ON FUNCTION pgcontext._fuse IS 'Internal. See fuse.';

CREATE OR REPLACE FUNCTION pgcontext.fuse(rankings jsonb, weights jsonb = NULL, k integer = 60)
RETURNS jsonb LANGUAGE sql IMMUTABLE
RETURN pgcontext._fuse(pgcontext._bounded(rankings, 'rankings'), pgcontext._bounded(weights, 'weights'), k);
COMMENT ON FUNCTION pgcontext.fuse IS 'Weighted reciprocal-rank fusion of named key lists, as candidates for prepare.';

CREATE OR REPLACE FUNCTION pgcontext._fuse_keys(text[], text[], float8, float8, integer)
RETURNS integer[] LANGUAGE plpython3u IMMUTABLE AS @python(fusion.fuse_keys);
COMMENT ON FUNCTION pgcontext._fuse_keys IS 'Internal. See fuse_keys.';

CREATE OR REPLACE FUNCTION pgcontext.fuse_keys(
    first anycompatiblearray, second anycompatiblearray,
    first_weight float8 = 1, second_weight float8 = 1, k integer = 60)
RETURNS anycompatiblearray LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    boundary CONSTANT integer := coalesce(cardinality(first), 0);
    texts text[];
    places integer[];
BEGIN
    IF array_ndims(first) > 1 OR array_ndims(second) > 1 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'pgcontext: first or second has more than one dimension', HINT = 'Give flat arrays.';
    END IF;
    first := first[:] || second[:];
    -- Keys that compare equal, such as 1.0 and 1.00, all get the text of the first.
    texts := ARRAY(
        SELECT pgcontext._text(first_value(key) OVER (PARTITION BY key ORDER BY place))
        FROM (SELECT unnest(first), generate_subscripts(first, 1)) given (key, place) ORDER BY place);
    places := pgcontext._fuse_keys(texts[:boundary], texts[boundary + 1:], first_weight, second_weight, k);
    RETURN ARRAY(
        SELECT key FROM (SELECT unnest(first), generate_subscripts(first, 1)) given (key, place)
        JOIN unnest(places) WITH ORDINALITY fused (place, rank) USING (place) ORDER BY rank);
END
$$;
COMMENT ON FUNCTION pgcontext.fuse_keys IS 'Weighted reciprocal-rank fusion of two key arrays, as keys for rerank.';

CREATE OR REPLACE FUNCTION pgcontext.any_words(config regconfig, query text) RETURNS tsquery
LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
RETURN @listing(ANY_WORDS);
COMMENT ON FUNCTION pgcontext.any_words IS 'A tsquery that matches any word of a natural question.';
