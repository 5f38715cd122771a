CREATE OR REPLACE VIEW pgcontext.settings AS
SELECT coalesce((SELECT value::boolean FROM pgcontext._settings WHERE name = 'reranking_enabled'), true)
           AS reranking_enabled,
       coalesce((SELECT value::integer FROM pgcontext._settings WHERE name = 'max_rows'), 100) AS max_rows;
COMMENT ON VIEW pgcontext.settings IS 'What configure() has set for this database.';

CREATE OR REPLACE FUNCTION pgcontext.configure(reranking_enabled boolean = NULL, max_rows integer = NULL)
RETURNS void LANGUAGE plpython3u VOLATILE AS @python(setup.models.configure);
COMMENT ON FUNCTION pgcontext.configure IS
    'Changes the settings that are given: the switch for every reranker and embedder, and the ceiling for every retriever.';

-- Roles are kept by name: after a restore, they may be absent or have other OIDs.
CREATE OR REPLACE FUNCTION pgcontext._has_any_role(roles text[]) RETURNS boolean
LANGUAGE sql STABLE STRICT
RETURN @listing(HAS_ANY_ROLE);
COMMENT ON FUNCTION pgcontext._has_any_role IS 'Internal. Whether the caller has the rights of one of these roles.';

CREATE OR REPLACE VIEW pgcontext.rerankers AS
SELECT r.name AS reranker, r.addresses, r.model, r.model_revision, r.external,
       r.tls_ca_file, r.tls_cert_file, r.tls_key_file, r.allowed_roles,
       r.max_candidates, r.max_timeout_millis, r.enabled,
       r.enabled AND s.reranking_enabled AS usable,
       CASE WHEN NOT s.reranking_enabled THEN 'reranking is switched off in this database'
            WHEN NOT r.enabled THEN 'it is switched off' END AS problem
FROM pgcontext._rerankers r, pgcontext.settings s;
COMMENT ON VIEW pgcontext.rerankers IS 'Each reranker, and whether it is switched on. check_reranker() asks its workers.';

CREATE OR REPLACE FUNCTION pgcontext.register_reranker(
    reranker text, address text, model text = NULL, model_revision bigint = NULL,
    more_addresses text[] = NULL, tls_ca_file text = NULL, tls_cert_file text = NULL,
    tls_key_file text = NULL, allowed_roles text[] = NULL, max_candidates integer = 512,
    max_timeout_millis integer = 60000, enabled boolean = NULL)
RETURNS void LANGUAGE plpython3u VOLATILE AS @python(setup.models.register, reranker);
COMMENT ON FUNCTION pgcontext.register_reranker IS 'Names a model that workers serve, for rerank() to use.';

CREATE OR REPLACE FUNCTION pgcontext.set_reranker_enabled(reranker text, enabled boolean)
RETURNS void LANGUAGE plpython3u VOLATILE AS @python(setup.models.set_enabled, reranker);
COMMENT ON FUNCTION pgcontext.set_reranker_enabled IS
    'Switches one reranker on or off. Needs EXECUTE on register_reranker.';

CREATE OR REPLACE FUNCTION pgcontext.drop_reranker(reranker text)
RETURNS boolean LANGUAGE plpython3u VOLATILE AS @python(setup.models.drop, reranker);
COMMENT ON FUNCTION pgcontext.drop_reranker IS
    'Drops a reranker. False if there was none. Needs EXECUTE on register_reranker.';

CREATE OR REPLACE FUNCTION pgcontext.check_reranker(reranker text)
RETURNS TABLE (address text, external boolean, problem text)
LANGUAGE plpython3u VOLATILE AS @python(setup.models.check, reranker);
COMMENT ON FUNCTION pgcontext.check_reranker IS 'Reads the greeting at each of a reranker''s addresses. Sends nothing.';
