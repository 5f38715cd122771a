-- A new installation runs every file here. An update runs the same ones, but with its steps
-- from upgrades/ in place of the one named *.once.sql.

-- 900-grants.sql applies only to new objects, so record the ones that already exist.
SELECT set_config('pgcontext.earlier_members', ARRAY(
    SELECT objid FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pgcontext_rerank')
)::text, true);
