CREATE OR REPLACE FUNCTION pgcontext.create_search(
    search text, source_table regclass, text_columns text[], columns text[] = NULL,
    filter_columns text[] = NULL, key_columns text[] = NULL, language regconfig = NULL,
    words_column text = NULL, vector_column text = NULL, embedder text = NULL, reranker text = NULL,
    group_by text = NULL, failure_policy text = 'allow_fused_fallback', approximate boolean = false,
    rerank_depth bigint = 20, min_score float8 = NULL, description text = NULL,
    allowed_roles text[] = NULL, allow_external boolean = false, revision bigint = NULL)
RETURNS bigint LANGUAGE plpython3u VOLATILE AS @python(setup.searches.create);
COMMENT ON FUNCTION pgcontext.create_search IS
    'Creates or replaces a search of a table, by keywords and by meaning. Returns its revision.';

CREATE OR REPLACE FUNCTION pgcontext.drop_search(search text)
RETURNS boolean LANGUAGE plpython3u VOLATILE AS @python(setup.searches.drop);
COMMENT ON FUNCTION pgcontext.drop_search IS
    'Drops a search, with its collection, source and filter keys. False if there was none.';

CREATE OR REPLACE FUNCTION pgcontext._search(text, text, bigint, jsonb, bigint, float8[], text, bigint, boolean)
RETURNS TABLE (rank integer, key text, score float8, passage text, passage_start integer, columns jsonb,
               status text, degraded_reason text)
LANGUAGE plpython3u VOLATILE ROWS 10 AS @python(searching.search);
COMMENT ON FUNCTION pgcontext._search IS 'Internal. See search.';

CREATE OR REPLACE FUNCTION pgcontext.search(
    search text, question text, top_n bigint = 10, filter jsonb = NULL, skip bigint = 0,
    vector float8[] = NULL, failure_policy text = NULL, timeout_millis bigint = NULL,
    require_row_security boolean = false)
RETURNS TABLE (rank integer, key text, score float8, passage text, passage_start integer, columns jsonb,
               status text, degraded_reason text)
LANGUAGE sql VOLATILE ROWS 10
BEGIN ATOMIC
    SELECT * FROM pgcontext._search(
        search, question, top_n, pgcontext._bounded(filter, 'filter'), skip, vector, failure_policy, timeout_millis,
        require_row_security);
END;
COMMENT ON FUNCTION pgcontext.search IS
    'Searches the rows that the caller may read, and returns the best, each with the passage that answers.';

CREATE OR REPLACE FUNCTION pgcontext.fetch_text(
    retriever text, key text, start bigint = 0, max_chars bigint = 8000, require_row_security boolean = false)
RETURNS jsonb LANGUAGE plpython3u VOLATILE AS @python(searching.fetch_text);
COMMENT ON FUNCTION pgcontext.fetch_text IS 'Part of the text of one row of a retriever, as the caller may read it.';

-- The command `pgcontext-rerank embed` calls these two. They read and write as the caller.

CREATE OR REPLACE FUNCTION pgcontext._waiting(
    search text, max_keys bigint, of_other_models boolean,
    OUT rows bigint, OUT keys text[], OUT model text, OUT is_under_policies boolean)
LANGUAGE plpython3u VOLATILE AS @python(embedding.waiting);
COMMENT ON FUNCTION pgcontext._waiting IS 'Internal. The rows of a search that need a vector.';

CREATE OR REPLACE FUNCTION pgcontext._fill(search text, keys text[])
RETURNS text[] LANGUAGE plpython3u VOLATILE AS @python(embedding.fill);
COMMENT ON FUNCTION pgcontext._fill IS 'Internal. Embeds some rows of a search, and returns the keys of those written.';
