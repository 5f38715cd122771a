-- This touches only what the script has just created. A GRANT on anything older would undo a
-- user's REVOKE, and would make pg_dump treat the user's grants as the extension's own.
DO $$
DECLARE
    created CONSTANT oid[] := ARRAY(
        SELECT objid FROM pg_depend
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pgcontext_rerank')
          AND objid <> ALL (current_setting('pgcontext.earlier_members')::oid[]));
    -- These are for superusers, and for the roles that they grant them to.
    privileged CONSTANT name[] := ARRAY[
        'configure', 'register_reranker', 'register_embedder',
        'register_retriever', 'certify_retriever', 'decertify_retriever'];
    object record;
BEGIN
    -- ALTER DEFAULT PRIVILEGES may have handed out rights on them.
    FOR object IN
        SELECT DISTINCT name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
        FROM (SELECT oid, 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class
              UNION ALL SELECT oid, 'FUNCTION ' || oid::regprocedure, proowner, proacl FROM pg_proc
              UNION ALL SELECT oid, 'SCHEMA ' || oid::regnamespace, nspowner, nspacl FROM pg_namespace
             ) objects (oid, name, owner, acl), aclexplode(acl)
        WHERE objects.oid = ANY (created) AND grantee <> owner AND name LIKE '% pgcontext%'
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', object.name, object.grantee);
    END LOOP;

    FOR object IN
        SELECT oid::regprocedure AS name, proname FROM pg_proc
        WHERE oid = ANY (created) AND pronamespace = 'pgcontext'::regnamespace
    LOOP
        IF object.proname = ANY (privileged) THEN
            EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', object.name);
        ELSE
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', object.name);
        END IF;
    END LOOP;

    IF current_setting('pgcontext.earlier_members') = '{}' THEN
        GRANT USAGE ON SCHEMA pgcontext TO PUBLIC;
    END IF;

    -- The tables with row-level security hold requests, which are neither public nor dumped.
    FOR object IN
        SELECT oid::regclass AS name, relkind FROM pg_class
        WHERE oid = ANY (created) AND relnamespace = 'pgcontext'::regnamespace AND NOT relrowsecurity
    LOOP
        EXECUTE format('GRANT SELECT ON %s TO PUBLIC', object.name);
        IF object.relkind = 'r' THEN
            EXECUTE format(
                'CREATE TRIGGER refuse_direct_write BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
                'EXECUTE FUNCTION pgcontext._refuse_direct_write()', object.name);
        END IF;
        IF object.relkind IN ('r', 'S') THEN
            PERFORM pg_extension_config_dump(object.name, '');
        END IF;
    END LOOP;
END
$$;
