CREATE OR REPLACE VIEW pgcontext.embedders AS
SELECT r.name AS embedder, r.addresses, r.model, r.model_revision, r.external,
       r.tls_ca_file, r.tls_cert_file, r.tls_key_file, r.allowed_roles,
       r.max_candidates, r.max_timeout_millis, r.enabled,
       r.enabled AND s.reranking_enabled AS usable,
       CASE WHEN NOT s.reranking_enabled THEN 'every model is switched off in this database'
            WHEN NOT r.enabled THEN 'it is switched off' END AS problem
FROM pgcontext._embedders r, pgcontext.settings s;
COMMENT ON VIEW pgcontext.embedders IS 'Each embedder, and whether it is switched on. check_embedder() asks its workers.';

CREATE OR REPLACE FUNCTION pgcontext.register_embedder(
    embedder text, address text, model text = NULL, model_revision bigint = NULL,
    more_addresses text[] = NULL, tls_ca_file text = NULL, tls_cert_file text = NULL,
    tls_key_file text = NULL, allowed_roles text[] = NULL, max_candidates bigint = 64,
    max_timeout_millis bigint = 60000, enabled boolean = NULL)
RETURNS void LANGUAGE plpython3u VOLATILE AS @python(setup.models.register, embedder);
COMMENT ON FUNCTION pgcontext.register_embedder IS 'Names a model that workers serve, for searches and embed() to use.';

CREATE OR REPLACE FUNCTION pgcontext.set_embedder_enabled(embedder text, enabled boolean)
RETURNS void LANGUAGE plpython3u VOLATILE AS @python(setup.models.set_enabled, embedder);
COMMENT ON FUNCTION pgcontext.set_embedder_enabled IS
    'Switches one embedder on or off. Needs EXECUTE on register_embedder.';

CREATE OR REPLACE FUNCTION pgcontext.drop_embedder(embedder text)
RETURNS boolean LANGUAGE plpython3u VOLATILE AS @python(setup.models.drop, embedder);
COMMENT ON FUNCTION pgcontext.drop_embedder IS
    'Drops an embedder. False if there was none. Needs EXECUTE on register_embedder.';

CREATE OR REPLACE FUNCTION pgcontext.check_embedder(embedder text)
RETURNS TABLE (address text, external boolean, problem text)
LANGUAGE plpython3u VOLATILE AS @python(setup.models.check, embedder);
COMMENT ON FUNCTION pgcontext.check_embedder IS 'Reads the greeting at each of an embedder''s addresses. Sends nothing.';

CREATE OR REPLACE FUNCTION pgcontext.embed(embedder text, text text, purpose text = 'query')
RETURNS real[] LANGUAGE plpython3u VOLATILE AS @python(embedding.embed);
COMMENT ON FUNCTION pgcontext.embed IS 'The vector of a text, for the purpose query or document. NULL for a blank text.';
