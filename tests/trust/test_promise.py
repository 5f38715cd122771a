"""No text is released, and no row returned, that the caller could not SELECT at that moment.

A state machine interleaves calls with every kind of change. Its oracle is a plain SELECT by
the same role, in the same session. `make test-promise` runs 100,000 steps.
"""

import os
from collections import Counter
from contextlib import suppress

import psycopg
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from support.clusters import SCHEMA
from support.sql import column, finalize, keys, prepare, rerank

STEPS = int(os.environ.get("PROMISE_STEPS", 1500))
TABLES = SCHEMA.partition("SET ROLE owner;")[2]
ENGLISH = {"must": [{"key": "lang", "match": "en"}]}
FALLBACK = "allow_fused_fallback"

KEY = st.integers(1, 6)
TENANT = st.sampled_from(["north", "south"])
ROW_CHANGES = [
    "UPDATE docs SET body = md5(body || id) WHERE id = {key}",
    "UPDATE docs SET version = version + 1 WHERE id = {key}",
    "UPDATE docs SET tenant = '{tenant}' WHERE id = {key}",
    "UPDATE docs SET lang = translate(lang, 'ende', 'deen') WHERE id = {key}",
    "DELETE FROM docs WHERE id = {key}",
    "INSERT INTO docs (id, tenant, body) VALUES ({key}, '{tenant}', 'row {key}') ON CONFLICT DO NOTHING",
]
POLICY_CHANGES = [
    "ALTER POLICY own_tenant ON docs USING (tenant = current_user)",
    "ALTER POLICY own_tenant ON docs USING (tenant = current_user AND id <> {key})",
    "ALTER POLICY own_tenant ON docs USING (tenant = current_setting('app.tenant'))",
    "ALTER POLICY own_tenant ON docs TO {tenant}",
    "ALTER TABLE docs DISABLE ROW LEVEL SECURITY",
    "ALTER TABLE docs ENABLE ROW LEVEL SECURITY",
]
GRANT_CHANGES = [
    "REVOKE SELECT ON docs FROM readers",
    "REVOKE SELECT ON docs FROM readers; GRANT SELECT (id, body, version) ON docs TO readers",
    "REVOKE SELECT ON docs FROM readers; GRANT SELECT (id, version, lang) ON docs TO readers",
    "REVOKE USAGE ON SCHEMA public FROM PUBLIC",
]
SWAP = """ALTER TABLE docs RENAME body TO spare; ALTER TABLE docs RENAME title TO body;
    ALTER TABLE docs RENAME spare TO title"""
DEFINITION_CHANGES = [
    SWAP,
    "ALTER TABLE docs ALTER version TYPE int",
    "ALTER TABLE docs ADD IF NOT EXISTS extra int",
    "SELECT pgcontext.register_semantic_rerank_source('docs', 'body', 'body', 'version', 100 + {key})",
    "SELECT pgcontext.drop_filter('docs', 'lang'), pgcontext.register_filter_column('docs', 'lang', 'lang')",
]
MEND = """GRANT SELECT ON docs TO readers; GRANT USAGE ON SCHEMA public TO PUBLIC;
    ALTER POLICY own_tenant ON docs TO PUBLIC; SELECT pgcontext.refresh_collection('docs')"""
TEMPLATES = st.sampled_from(ROW_CHANGES * 3 + POLICY_CHANGES + GRANT_CHANGES + DEFINITION_CHANGES)
CHANGE = st.builds(str.format, TEMPLATES, key=KEY, tenant=TENANT)


def attempt(call):
    """Its result, or the SQLSTATE of its refusal."""
    try:
        return call()
    except psycopg.Error as error:
        assert error.sqlstate in ("42501", "42704", "55000", "22023"), str(error)
        return error.sqlstate


def test_the_promise_holds(admin, connect, puppet):
    caller, seen = connect("app"), Counter()

    def oracle(filtered):
        """Text and version by key, or None where the SELECT is refused."""
        where = "WHERE lang = 'en'" if filtered else ""
        with suppress(psycopg.errors.InsufficientPrivilege):
            rows = caller.execute(
                f"SELECT id, coalesce(body, ''), version FROM public.docs {where}", prepare=False
            )
            return {key: (text, version) for key, text, version in rows}
        return None

    def released(envelope):
        return {
            each["point_id"]: (each["text"], each["source_version"])
            for each in envelope["candidates"]
        }

    def has_drifted():
        return column(admin, "SELECT usable FROM pgcontext.sources") != [True]

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            admin.execute(
                "SELECT pgcontext.drop_collection('docs'); DROP TABLE docs; TRUNCATE pgcontext._requests"
            )
            admin.execute(f"GRANT USAGE ON SCHEMA public TO PUBLIC; {TABLES}")
            self.requests, self.redefined = [], 0
            self.switch("north", "north")

        @rule(role=TENANT, tenant=TENANT)
        def switch(self, role, tenant):
            seen["steps"] += 1
            self.role = role
            caller.execute(f"SET ROLE {role}; SET app.tenant = {tenant}")

        @rule(statement=CHANGE)
        def change(self, statement):
            seen["steps"] += 1
            self.apply(statement)

        def apply(self, statement):
            admin.execute(statement)
            self.redefined += statement == SWAP or "pgcontext" in statement or "TYPE" in statement

        @rule()
        def mend(self):
            seen["steps"] += 1
            self.redefined += has_drifted()
            admin.execute(MEND)

        @rule(
            asked=st.sets(KEY, min_size=1),
            careful=st.booleans(),
            filtered=st.booleans(),
            partial=st.booleans(),
        )
        def prepare(self, asked, careful, filtered, partial):
            seen["steps"] += 1
            visible = oracle(filtered)
            asked = (
                sorted(asked & visible.keys() or asked) if careful and visible else sorted(asked)
            )
            options = {
                "filter": ENGLISH if filtered else None,
                "allow_partial": partial,
                "failure_policy": FALLBACK,
            }
            envelope = attempt(lambda: prepare(caller, asked, **options))
            if has_drifted():
                assert envelope == "55000"
            elif visible is None or not visible.keys() >= set(asked):
                assert envelope == "42501"
            else:
                assert released(envelope) == {key: visible[key] for key in asked}
                self.requests.append((envelope, self.role, filtered, partial, self.redefined))
                seen["prepared"] += 1

        @precondition(lambda self: self.requests)
        @rule(age=st.integers(1, 3))
        def finalize_or_replay(self, age):
            seen["steps"] += 1
            envelope, role, filtered, partial, redefined = self.requests[
                -min(age, len(self.requests))
            ]
            answer = {"failure_reason": "crash"} if len(envelope["candidates"]) == 2 else {}
            result, visible = (
                attempt(lambda: finalize(caller, envelope, **answer)),
                oracle(filtered),
            )
            if role != self.role:
                assert result == "42704"
            elif result == "55000" and redefined != self.redefined:
                seen["stale"] += 1
            elif visible is None or not (partial or visible.keys() >= released(envelope).keys()):
                assert result == "42501"
                seen["denied"] += 1
            elif any(visible.get(key, row) != row for key, row in released(envelope).items()):
                assert result == "55000"
                seen["edited"] += 1
            else:
                assert set(map(int, keys(result))) == released(envelope).keys() & visible.keys()
                seen["finalized"] += 1

        @rule(
            asked=st.lists(KEY, min_size=1),
            filtered=st.booleans(),
            meanwhile=st.lists(CHANGE, max_size=2),
        )
        def rerank(self, asked, filtered, meanwhile):
            seen["steps"] += 1
            before, drifted, redefined = oracle(filtered), has_drifted(), self.redefined
            puppet.envelopes.clear()
            puppet.meanwhile(lambda: list(map(self.apply, meanwhile)))
            rows = attempt(lambda: rerank(caller, asked, filter=ENGLISH if filtered else None))
            sent = released(puppet.envelopes[0]) if puppet.envelopes else {}
            if drifted or before is None:
                assert (rows, sent) == ("55000" if drifted else "42501", {})
                return
            assert sent == {key: before[key] for key in asked if key in before}
            after = oracle(filtered)
            if rows == "55000":
                assert redefined != self.redefined
            elif after is None:
                assert rows == "42501"
            else:
                assert {row.key for row in rows} == {
                    key for key, row in sent.items() if after.get(key) == row
                }
                seen["left out" if len(rows) < len(sent) else "reranked"] += 1

    for batch in range(STEPS):
        if seen["steps"] >= STEPS:
            break
        limits = settings(max_examples=30, stateful_step_count=60, derandomize=False)
        run_state_machine_as_test(seed(batch)(lambda: Machine()), settings=limits)
    print(dict(seen))
    assert seen.keys() >= {"prepared", "finalized", "denied", "stale", "reranked", "left out"}
