import hashlib

import psycopg
import pytest

from support.retrievers import branch, define, found, retrieve
from support.sql import (
    SENTINEL,
    call,
    column,
    finalize,
    keys,
    make_collection,
    one,
    order,
    prepare,
    refused,
    rerank,
    respond,
    texts,
)


def test_a_request_belongs_to_the_role_that_prepared_it(connect, owner):
    owner.execute("CREATE POLICY shared ON docs USING (id = 1)")
    app = connect("app")
    app.execute("SET ROLE north")
    envelope = prepare(app, [1])
    app.execute("SET ROLE south")
    for other in (app, owner, connect("postgres")):
        with refused("42704"):
            finalize(other, envelope)
    assert keys(finalize(connect("north"), envelope)) == ["1"]


@pytest.mark.parametrize("tenant", [None, "south"])
def test_policy_on_a_setting_is_evaluated_again(owner, north, tenant):
    owner.execute("ALTER POLICY own_tenant ON docs USING (tenant = current_setting('app.tenant'))")
    with north.transaction():
        north.execute("SET LOCAL app.tenant = 'north'")
        whole, partial = prepare(north), prepare(north, allow_partial=True)
    if tenant:
        north.execute(f"SET app.tenant = {tenant}")
    with refused("42501"):
        finalize(north, whole)
    assert keys(finalize(north, partial)) == []


def test_column_grants_are_enough_and_needed(connect, owner):
    stranger = connect("stranger")
    owner.execute(
        "GRANT SELECT (id, body) ON docs TO stranger; UPDATE docs SET tenant = 'stranger'"
    )
    with refused("42501"):
        prepare(stranger)
    owner.execute("GRANT SELECT (version) ON docs TO stranger")
    assert finalize(stranger, prepare(stranger))["status"] == "reranked"
    with refused("42501"):
        prepare(stranger, filter={"must": [{"key": "lang", "match": "en"}]})


def test_schema_usage_is_needed_on_a_warm_connection(admin, north):
    envelope = prepare(north)
    admin.execute("REVOKE USAGE ON SCHEMA public FROM PUBLIC")
    with refused("42501"):
        finalize(north, envelope)


def test_policy_helpers_keep_the_callers_search_path(owner, north):
    owner.execute(
        """CREATE TABLE members AS SELECT 'north' AS name, 'south' AS tenant; GRANT SELECT ON members TO readers;
        CREATE FUNCTION my_tenant() RETURNS text LANGUAGE plpgsql STABLE
            AS 'BEGIN RETURN (SELECT tenant FROM members WHERE name = current_user); END';
        ALTER POLICY own_tenant ON docs USING (tenant = my_tenant())"""
    )
    assert keys(finalize(north, prepare(north, [4, 5]))) == ["5", "4"]


def test_a_policys_error_does_not_quote_the_row(owner, north):
    owner.execute(
        f"UPDATE docs SET title = '{SENTINEL}'; ALTER POLICY own_tenant ON docs USING (title::int > 0)"
    )
    with refused("22P02", "invalid text representation"):
        prepare(north)


@pytest.mark.parametrize("kind", ["int", "bigint", "text", "varchar(32)", "uuid"])
def test_a_policy_does_not_cost_the_key_its_index(owner, north, kind):
    rows = f"SELECT lpad(n::text, 32, '0')::{kind}, '', n FROM generate_series(1, 5000) n"
    make_collection(owner, "many", f"id {kind} PRIMARY KEY, body text, n int", rows)
    owner.execute(
        """ANALYZE many; ALTER TABLE many ENABLE ROW LEVEL SECURITY;
        CREATE POLICY fails_if_row_500_is_read ON many USING (1 / (n - 500) < 9)"""
    )
    envelope = prepare(north, [f"{n:032}" for n in (1, 2, 900)], collection="many")
    assert finalize(north, envelope)["status"] == "reranked"


def test_callers_objects_never_stand_in_for_built_in_ones(puppet, admin, north):
    define(
        admin,
        branches=[branch("SELECT pg_catalog.length(${q}) FROM pg_catalog.unnest(${user.roles})")],
    )
    admin.execute("CREATE SCHEMA mine AUTHORIZATION north")
    north.execute(
        """CREATE FUNCTION mine.trap() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''trapped''; END';
        CREATE TEMP TABLE docs (id bigint, body text, version bigint); CREATE TEMP TABLE pg_roles ();
        CREATE TEMP TABLE pg_class (); CREATE TEMP TABLE pg_attribute (); CREATE TEMP TABLE pg_type ()"""
    )
    for kind in ("text", "int8", "int4", "oid", "jsonb", "bool"):
        north.execute(
            f"CREATE FUNCTION mine.compare({kind}, {kind}) RETURNS boolean RETURN mine.trap()"
        )
        for operator in ("=", "<=", ">", "<>"):
            north.execute(
                f"CREATE OPERATOR mine.{operator} (leftarg = {kind}, rightarg = {kind}, function = mine.compare)"
            )
    for function in (
        "sha256(bytea)",
        "octet_length(text)",
        "unnest(text[])",
        "clock_timestamp()",
        "jsonb_typeof(jsonb)",
    ):
        north.execute(f"CREATE FUNCTION mine.{function} RETURNS boolean RETURN mine.trap()")
    for kind in ("text", "int8", "oid", "jsonb", "regproc"):
        north.execute(f"CREATE DOMAIN pg_temp.{kind} AS pg_catalog.{kind} CHECK (mine.trap())")
    north.execute("SET search_path = pg_temp, mine, pg_catalog")
    conditions = [
        {"key": "lang", "match": "en"},
        {"key": "tier", "range": {"gt": "a"}},
        {"key": "tier", "is_empty": False},
    ]
    envelope = prepare(
        north,
        [{"point_id": 2, "metadata": [{"key": "tier", "value": "basic"}]}],
        filter={"must": conditions},
    )
    assert texts(envelope) == ["Refunds take five days"]
    assert keys(finalize(north, envelope)) == ["2"]
    assert call(north, "cleanup_semantic_rerank_requests") == 1
    assert column(north, "SELECT usable FROM pgcontext.sources") == [True]
    assert order(rerank(north, filter={"must": conditions})) == [2, 1]
    assert found(retrieve(north, {"q": "xx"}, require_row_security=True)) == ["2"]
    assert one(north, "SELECT pgcontext.fuse_keys(ARRAY['a', 'b'], ARRAY['b'])") == ["b", "a"]
    assert column(north, "SELECT name FROM pgcontext.search_retrievers('support')") == ["help"]


def test_the_gate_does_nothing_for_a_direct_caller(north):
    with refused("42501"):
        north.execute("SELECT pgcontext._gate()")
    north.execute("SET default_transaction_read_only = on")
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        prepare(north)
    with refused("42501"):
        north.execute("SELECT pgcontext._gate()")


def test_all_data_roles_reach_no_request_or_registration(connect, north, new_role):
    prepare(north)
    auditor = connect(new_role("IN ROLE pg_read_all_data, pg_write_all_data"))
    for table, row in (
        ("_requests", "1, 1, now(), NULL, NULL, gen_random_uuid()"),
        ("_request_parts", "1, 1, ''"),
    ):
        assert one(auditor, f"SELECT count(*) FROM pgcontext.{table}") == 0
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            auditor.execute(f"INSERT INTO pgcontext.{table} VALUES ({row})")
    with refused("42501"):
        auditor.execute("UPDATE pgcontext._sources SET allow_external = true")


@pytest.mark.parametrize(
    ("public", "inner"),
    [
        (
            "prepare_semantic_rerank",
            "_prepare('docs', 'body', 'q', '[1]', 'm', 1, 1, 'require_reranker', NULL, false)",
        ),
        ("finalize_semantic_rerank", "_finalize(1, NULL, 'crash')"),
        ("finalize_worker_line", "_finalize_line('{}')"),
    ],
)
def test_revoke_execute_also_closes_the_inner_function(admin, north, public, inner):
    admin.execute(f"REVOKE EXECUTE ON FUNCTION pgcontext.{public} FROM PUBLIC")
    with refused("42501", public):
        north.execute(f"SELECT pgcontext.{inner}")


def test_toast_and_statistics_give_no_request_away(admin, connect, north, new_role):
    noise = "".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(256))
    for value in (SENTINEL, SENTINEL, SENTINEL * 1000, SENTINEL + noise):
        envelope = prepare(north, filter={"must_not": [{"key": "lang", "match": value}]})
        assert keys(finalize(north, envelope)) == ["3", "2", "1"]
    admin.execute("VACUUM FULL ANALYZE pgcontext._requests, pgcontext._request_parts")
    auditor = connect(new_role("IN ROLE pg_read_all_data"))
    tables = "ANY ('{pgcontext._requests, pgcontext._request_parts}'::regclass[])"
    toasts = (
        f"SELECT reltoastrelid::regclass FROM pg_class WHERE oid = {tables} AND reltoastrelid > 0"
    )
    for toast in column(auditor, toasts):
        assert one(auditor, f"SELECT count(*) FROM {toast}") == 0
    sampled = "SELECT attname FROM pg_statistic JOIN pg_attribute ON (attrelid, attnum) = (starelid, staattnum)"
    assert set(column(auditor, f"{sampled} WHERE starelid = {tables}")) == {
        "expires_at",
        "was_late",
        "installation",
        "n",
    }


def test_a_lost_privilege_counts_even_with_no_row_to_return(owner, north):
    envelope = prepare(north, allow_partial=True)
    owner.execute("REVOKE SELECT ON docs FROM readers")
    with refused("42501"):
        finalize(north, envelope, response=respond(envelope, {}))


def test_a_policys_own_sqlstate_is_kept_without_its_message(owner, north):
    owner.execute(
        f"""CREATE FUNCTION alarm() RETURNS boolean LANGUAGE plpgsql
            AS $$ BEGIN RAISE '%', reverse('{SENTINEL[::-1]}') USING ERRCODE = 'AB123'; END $$;
        ALTER POLICY own_tenant ON docs USING (alarm())"""
    )
    with refused("AB123", "reading table"):
        prepare(north)


def test_a_policy_that_logs_each_read_fails_the_call_rather_than_lose_the_log(puppet, owner, north):
    owner.execute(
        """CREATE TABLE reads (id bigint); GRANT INSERT ON reads TO readers;
        CREATE FUNCTION logged(id bigint) RETURNS boolean LANGUAGE sql
            AS 'INSERT INTO public.reads VALUES (id) RETURNING true';
        ALTER POLICY own_tenant ON docs USING (logged(id))"""
    )
    for release in (prepare, rerank):
        with refused("25006") as caught:
            release(north)
        assert "policy" in caught.value.diag.message_hint
    assert puppet.envelopes == []
