DO $$
DECLARE
    members CONSTANT oid[] := ARRAY(
        SELECT objid FROM pg_depend
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pgcontext_rerank'));
    object record;
BEGIN
    -- ALTER DEFAULT PRIVILEGES may have handed out rights on what was just created.
    FOR object IN
        SELECT DISTINCT name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS grantee
        FROM (SELECT oid, 'TABLE ' || oid::regclass, relowner, relacl FROM pg_class
              UNION ALL SELECT oid, 'FUNCTION ' || oid::regprocedure, proowner, proacl FROM pg_proc
              UNION ALL SELECT oid, 'SCHEMA ' || oid::regnamespace, nspowner, nspacl FROM pg_namespace
             ) objects (oid, name, owner, acl), aclexplode(acl)
        WHERE objects.oid = ANY (members) AND grantee <> owner AND name LIKE '% pgcontext%'
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', object.name, object.grantee);
    END LOOP;

    FOR object IN
        SELECT oid::regprocedure AS name FROM pg_proc
        WHERE oid = ANY (members) AND pronamespace = 'pgcontext'::regnamespace
    LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', object.name);
    END LOOP;

    FOR object IN
        SELECT oid::regclass AS name, relname, relkind FROM pg_class
        WHERE oid = ANY (members) AND relnamespace = 'pgcontext'::regnamespace AND relname <> '_requests'
    LOOP
        EXECUTE format('GRANT SELECT ON %s TO PUBLIC', object.name);
        IF object.relkind = 'r' THEN
            EXECUTE format(
                'CREATE TRIGGER refuse_direct_write BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s '
                'EXECUTE FUNCTION pgcontext._refuse_direct_write()', object.name);
        END IF;
        IF object.relkind IN ('r', 'S') AND object.relname <> '_installation' THEN
            PERFORM pg_extension_config_dump(object.name, '');
        END IF;
    END LOOP;
END
$$;

GRANT USAGE ON SCHEMA pgcontext TO PUBLIC;

-- These are for superusers, and for the roles that they grant them to.
REVOKE EXECUTE ON FUNCTION
    pgcontext.configure, pgcontext.register_reranker, pgcontext.register_retriever,
    pgcontext.certify_retriever, pgcontext.decertify_retriever
FROM PUBLIC;
