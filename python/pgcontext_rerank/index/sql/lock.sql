-- The table stays locked from here until the transaction ends, so keep the rest of it short.
-- Other queries would queue behind a waiting lock, so this asks for it in many brief attempts.
DO {{ quote }}
DECLARE
    own_timeout CONSTANT text := pg_catalog.current_setting('lock_timeout');
BEGIN
    LOCK TABLE {{ table }} IN SHARE UPDATE EXCLUSIVE MODE;  -- This stops autovacuum, and no query.
    FOR attempt IN 1..{{ lock_attempts }} LOOP
        BEGIN
            PERFORM pg_catalog.set_config('lock_timeout', least(40 + 10 * attempt, 400)::text, true);
            LOCK TABLE {{ locked | join(", ") }} IN {{ lock_mode }} MODE;
            PERFORM pg_catalog.set_config('lock_timeout', own_timeout, true);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_catalog.pg_sleep(0.25);
        END;
    END LOOP;
    RAISE lock_not_available USING MESSAGE = 'a long transaction is using the table',
        HINT = 'Nothing was changed. pg_stat_activity shows it. Try again once it has ended.';
END
{{ quote }};
