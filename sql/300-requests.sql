-- A function that takes jsonb is a thin wrapper, which bounds it before PL/Python converts
-- it. The inner function checks EXECUTE on its wrapper, so REVOKE keeps its meaning.
-- Functions that recheck rows are VOLATILE: a STABLE one would not see a concurrent delete.

CREATE OR REPLACE FUNCTION pgcontext._prepare(
    text, text, text, jsonb, text, bigint, bigint, text, jsonb, boolean)
RETURNS jsonb LANGUAGE plpython3u VOLATILE AS @python(detached.functions.prepare);
COMMENT ON FUNCTION pgcontext._prepare IS 'Internal. See prepare_semantic_rerank.';

CREATE OR REPLACE FUNCTION pgcontext.prepare_semantic_rerank(
    collection text, source_name text, query text, candidates jsonb, model text,
    model_revision bigint, ttl_millis bigint = 5000, failure_policy text = 'require_reranker',
    filter jsonb = NULL, allow_partial boolean = false)
RETURNS jsonb LANGUAGE sql VOLATILE
RETURN pgcontext._prepare(
    collection, source_name, query, pgcontext._bounded(candidates, 'candidates'), model,
    model_revision, ttl_millis, failure_policy, pgcontext._bounded(filter, 'filter'), allow_partial);
COMMENT ON FUNCTION pgcontext.prepare_semantic_rerank IS
    'Releases the candidates'' text, as the caller may read it, in an envelope for a worker.';

CREATE OR REPLACE FUNCTION pgcontext._finalize(bigint, jsonb, text)
RETURNS jsonb LANGUAGE plpython3u VOLATILE AS @python(detached.functions.finalize);
COMMENT ON FUNCTION pgcontext._finalize IS 'Internal. See finalize_semantic_rerank.';

CREATE OR REPLACE FUNCTION pgcontext.finalize_semantic_rerank(
    request_id bigint, response jsonb = NULL, failure_reason text = NULL)
RETURNS jsonb LANGUAGE sql VOLATILE
RETURN pgcontext._finalize(request_id, pgcontext._bounded(response, 'response'), failure_reason);
COMMENT ON FUNCTION pgcontext.finalize_semantic_rerank IS
    'Validates a worker''s response or failure, rechecks every row, and returns the new order.';

CREATE OR REPLACE FUNCTION pgcontext._finalize_line(jsonb)
RETURNS jsonb LANGUAGE plpython3u VOLATILE AS @python(detached.functions.finalize_line);
COMMENT ON FUNCTION pgcontext._finalize_line IS 'Internal. See finalize_worker_line.';

CREATE OR REPLACE FUNCTION pgcontext.finalize_worker_line(line jsonb)
RETURNS jsonb LANGUAGE sql VOLATILE
RETURN pgcontext._finalize_line(pgcontext._bounded(line, 'line'));
COMMENT ON FUNCTION pgcontext.finalize_worker_line IS
    'Finalizes the request that a line of a worker''s output answers.';

CREATE OR REPLACE FUNCTION pgcontext.cleanup_semantic_rerank_requests(max_requests integer = 1000)
RETURNS bigint LANGUAGE plpython3u VOLATILE AS @python(detached.requests.cleanup);
COMMENT ON FUNCTION pgcontext.cleanup_semantic_rerank_requests IS
    'Removes the caller''s expired or finalized requests (a superuser: anyone''s). Returns the count.';
