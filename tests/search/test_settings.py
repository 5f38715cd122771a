"""alter_search and search_settings, and the one record of settings behind every interface."""

import psycopg
import pytest

from pgcontext_engine.retrievers.settings import SETTINGS
from support.retrievers import define
from support.searches import create, found, make_notes, search
from support.sql import call, one, refused
from tools import schemas
from tools.cluster import ROOT

DEFAULTS = {
    "source_table": "public.notes",
    "text_columns": ["body"],
    "failure_policy": "allow_fused_fallback",
    "approximate": False,
    "rerank_depth": 20,
    "allow_external": False,
    "passages_per_row": 1,
    "title_weight": 3,
    "recency_half_life_days": 90,
    "typo_tolerance": True,
}
OTHERS = {
    "columns": ["title", "id"],
    "filter_columns": ["topic"],
    "filter_paths": {"tier": ["attrs", "shop", "tier"]},
    "key_columns": ["id"],
    "language": "german",
    "words_column": "words",
    "vector_column": "v",
    "reranker": "r",
    "group_by": "topic",
    "failure_policy": "require_reranker",
    "approximate": True,
    "rerank_depth": 7,
    "min_score": 0.3,
    "description": "Notes",
    "allowed_roles": ["north"],
    "allow_external": True,
    "text_columns": ["title", "body"],
    "embedder": "e",
    "index_table": '"public"."notes"',
    "tenant_column": "tenant",
    "passages_per_row": 3,
    "passage_chars": 900,
    "title_weight": 1.5,
    "recency_column": "day",
    "recency_half_life_days": 7,
    "typo_tolerance": False,
}
GOLD = {"must": [{"key": "tier", "match": "gold"}]}


@pytest.fixture(autouse=True)
def notes(owner):
    make_notes(owner, ["refunds", "more refunds"])
    owner.execute(
        """ALTER TABLE notes ADD attrs jsonb, ADD day date, ADD words tsvector, ADD v real[], ADD search_vector real[];
        UPDATE notes SET attrs = '{"shop": {"tier": "gold"}}' WHERE id = 2"""
    )
    create(owner)


def alter(connection, revision=None, **settings):
    return call(connection, "alter_search", search="notes", settings=settings, revision=revision)


def settings(connection):
    stored = call(connection, "search_settings", search="notes")
    return {name: value for name, value in stored.items() if value is not None}


@pytest.mark.parametrize("has_vectors", [True, False])
def test_each_setting_is_changed_alone_and_reset_by_null(owner, embedder, has_vectors):
    assert {*OTHERS, *DEFAULTS} == call(owner, "search_settings", search="notes").keys()
    if not has_vectors:
        owner.execute("ALTER TABLE notes DROP search_vector")
    for name, value in OTHERS.items():
        if has_vectors or name != "embedder":
            alter(owner, **{name: value})
            assert settings(owner) == DEFAULTS | {name: value}
            alter(owner, **{name: ["body"] if name == "text_columns" else None})
            assert settings(owner) == DEFAULTS


def test_settings_add_up_and_saving_them_again_changes_nothing(owner, admin, embedder):
    for name, value in OTHERS.items():
        revision = alter(owner, **{name: value})
    assert settings(owner) == DEFAULTS | OTHERS
    call(admin, "certify_retriever", retriever="notes")
    assert (
        alter(owner) == alter(owner, **call(owner, "search_settings", search="notes")) == revision
    )
    assert one(admin, "SELECT status FROM pgcontext.retrievers") == "CERTIFIED"
    alter(owner, reranker=None)
    alter(owner, reranker="r")
    assert settings(owner) == DEFAULTS | OTHERS


def test_create_search_keeps_the_settings_that_it_has_no_argument_for(owner, north):
    alter(owner, filter_paths=OTHERS["filter_paths"], description="Notes")
    create(owner)
    assert settings(owner) == DEFAULTS | {"filter_paths": OTHERS["filter_paths"]}
    assert found(north, "refunds", filter=GOLD) == [2]
    owner.execute("ALTER TABLE notes DROP attrs")
    create(owner)
    assert settings(owner) == DEFAULTS


def test_what_was_registered_in_other_ways_stays(owner, admin):
    owner.execute(
        """SELECT pgcontext.register_filter_column('notes', 'subject', 'topic'),
                  pgcontext.register_semantic_rerank_source('notes', 'text', 'body', 'id', 99)"""
    )
    admin.execute(
        """SELECT pgcontext.register_retriever(name, definition || '{"tags": ["help"]}')
        FROM pgcontext.retrievers"""
    )
    alter(owner, description="Notes")
    kept = """SELECT tags, filter_key, source_version_column, max_text_chars
        FROM pgcontext.retrievers, pgcontext.filters JOIN pgcontext.sources USING (collection)
        WHERE collection = name"""
    assert owner.execute(kept).fetchall() == [(["help"], "subject", "id", 99)]
    owner.execute("ALTER TABLE notes RENAME id TO number; ALTER TABLE notes RENAME TO memos")
    alter(owner, source_table="memos")
    assert owner.execute(kept).fetchall() == [(["help"], "subject", "number", 99)]


def test_saving_a_description_adds_no_branch(owner, commands):
    branches = "SELECT definition -> 'branches' FROM pgcontext.retrievers"
    owner.execute("ALTER TABLE notes DROP search_vector")
    create(owner)
    before = one(owner, branches)
    commands.init("notes", "--text", "body", "--dimensions", 4)
    alter(owner, description="Notes")
    assert one(owner, branches) == before == [{"kind": "keyword"}]


def test_a_renamed_vector_column_keeps_its_model(owner, admin, north, embedder):
    owner.execute("ALTER TABLE notes ADD own real[] DEFAULT '{1, 1, 1, 1}'")
    alter(owner, vector_column="own", embedder="e")
    embedder.embedder["model"] = "other"
    call(admin, "register_embedder", embedder="other", address=embedder.address)
    owner.execute("ALTER TABLE notes RENAME own TO renamed")
    alter(owner, vector_column="renamed", embedder="other")
    with refused("55000", "another model"):
        search(north, "refunds")


def test_a_definition_that_settings_cannot_describe_is_not_overwritten(owner, admin):
    define(admin, "notes", collection="notes", source="text", rerank=None)
    for action in (settings, alter):
        with refused("42704", "replaced by a retriever"):
            action(owner)
    create(owner)
    assert settings(owner) == DEFAULTS


@pytest.mark.parametrize(
    ("wrong", "sqlstate", "mentioning"),
    [
        ({"rerank_dept": 5}, "22023", "rerank_dept"),
        ({"nothing": None}, "22023", "nothing"),
        ({"rerank_depth": 0}, "22023", "rerank_depth"),
        ({"min_score": "high"}, "22023", "min_score"),
        ({"text_columns": None}, "22023", "text_columns"),
        ({"columns": "title"}, "22023", "columns"),
        ({"filter_paths": {"tier": ["attrs"]}}, "22023", "filter_paths.tier"),
        (
            {"filter_paths": {"topic": ["attrs", "a"]}, "filter_columns": ["topic"]},
            "22023",
            "also in",
        ),
        ({"filter_paths": {"tier": ["body", "a"]}}, "42703", "jsonb"),
        ({"source_table": "nothing"}, "42704", "nothing"),
        ({"source_table": "pg_class"}, "42501", "owner"),
        ({"language": "englsh"}, "42704", "language"),
        ({"revision": 7}, "55000", "revision"),
    ],
    ids=str,
)
def test_a_mistake_is_named_and_changes_nothing(owner, wrong, sqlstate, mentioning):
    with refused(sqlstate, mentioning):
        alter(owner, **wrong)
    assert settings(owner) == DEFAULTS


def test_who_may_alter_and_read(owner, admin, north, connect):
    assert alter(owner, revision=1, allowed_roles=["north"]) == 2
    assert settings(north) == settings(owner)
    with refused("42501"):
        settings(connect("south"))
    with refused("42501", 'owner of search "notes"'):
        alter(north)
    for name in ("nothing", "docs"):
        with refused("42704", "search"):
            call(owner, "alter_search", search=name, settings={})
    admin.execute("REVOKE EXECUTE ON FUNCTION pgcontext.create_search FROM PUBLIC")
    with refused("42501", "create_search"):
        alter(owner)


@pytest.mark.parametrize(
    ("migration", "changes"),
    [
        ("RENAME body TO answer", {"text_columns": ["answer"]}),
        ("ALTER body TYPE varchar(99)", {}),
        ("ALTER title TYPE varchar(99)", {}),
        ("RENAME TO memos", {"source_table": "memos"}),
    ],
)
def test_a_migration_is_accepted_without_a_word_of_collections(
    owner, north, commands, migration, changes
):
    alter(owner, columns=["title"])
    warnings = []
    owner.add_notice_handler(warnings.append)
    owner.execute(f"ALTER TABLE notes {migration}")
    with refused("55000", "drifted") as caught:
        search(north, "refunds")
    report = [
        line for line in commands.run("doctor", exit_code=1).splitlines() if "docs" not in line
    ]
    for said in (
        f"{caught.value.diag.message_primary} {caught.value.diag.message_hint}",
        str(report),
    ):
        assert "alter_search" in said and "collection" not in said and "source" not in said
    alter(owner, **changes)
    assert (found(north, "refunds"), warnings) == ([1, 2], [])


def test_the_files_schema_and_the_manual_have_every_setting():
    text = schemas.PATH.read_text()
    assert text == schemas.with_current_settings(text), "Run python -m tools.schemas."
    manual = (ROOT / "docs/reference/search.md").read_text()
    assert [name for name in SETTINGS if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("name", ["allowed_roles", "tenant_column", "min_score"])
def test_a_definition_refuses_a_setting_that_it_would_ignore(admin, name):
    given = {"allowed_roles": ["north"], "tenant_column": "tenant", "min_score": 0.5}
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=f"settings.{name}"):
        define(admin, settings={name: given[name]})
