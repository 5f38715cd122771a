"""A tenant column in place of a policy, on both hosts."""

import json
import uuid

import pytest

from pgcontext_engine.search import highlights, pipeline
from pgcontext_rerank import Identity, NotFound, PermissionDenied, Search
from support import configs
from support.indexes import INDEX, found_and_reason
from support.retrievers import branch, define, retrieve
from support.searches import answer, create, found
from support.sql import SENTINEL, call, column, finalize, one, order, prepare, refused, rerank

TABLE = """
    CREATE TABLE notes (id int PRIMARY KEY, body text, tenant text, topic text);
    INSERT INTO notes VALUES (1, 'fox', 'a', 'x'), (2, 'fox owl', 'b', 'x'),
        (3, 'owl', 'a', 'y'), (4, 'fox', NULL, 'x');
    GRANT SELECT ON notes TO readers"""
QUESTION = {"name": "q", "type": "STRING"}
INIT = "notes", "--text", "body", "--tenant-column", "tenant"
DROP_BEFORE_READING_THE_INDEX = """DO LANGUAGE plpython3u $python$
import sys
(tenants,) = [module for name, module in sys.modules.items() if name.endswith(".sources.tenants")]
def drop_first(*arguments, original=tenants.indexed_column):
    tenants.indexed_column = original
    plpy.execute({!r})
    return original(*arguments)
tenants.indexed_column = drop_first
$python$"""


@pytest.fixture(autouse=True)
def notes(may_create_schemas, owner):
    owner.execute(TABLE)


@pytest.fixture(params=["index", "setting", "setting and index"])
def search(request, host, owner, commands, client_host):
    """The search `notes`, whose tenant column comes from its index or from its own setting."""
    if "index" in request.param:
        commands.init(*(INIT if request.param == "index" else INIT[:3]))
    create(owner, filter_columns=["topic"])
    if "setting" in request.param:
        call(owner, "alter_search", search="notes", settings={"tenant_column": "tenant"})
        if client_host:
            client_host.searches["notes"]["tenant_column"] = "tenant"


def be(connection, tenant):
    connection.execute("SELECT set_config('pgcontext.tenant', %s, false)", [tenant])
    return connection


def test_each_call_needs_a_tenant_and_shows_only_its_rows(search, north):
    for _ in ("unset", "empty"):
        with refused("42501", "names no tenant"):
            found(north, "fox")
        with refused("42501", "names no tenant"):
            call(north, "fetch_text", retriever="notes", key="1")
        be(north, "")
    assert found_and_reason(be(north, "a"), "fox owl") == ([1, 3], None)
    assert found(be(north, "b"), "fox") == [2]
    assert found_and_reason(be(north, "a' OR true --"), "fox") == ([], None)
    widening = {"should": [{"key": "topic", "match": "x"}, {"key": "topic", "is_null": False}]}
    assert found(be(north, "a"), "fox", filter=widening) == [1]
    assert call(north, "fetch_text", retriever="notes", key="1")["text"] == "fox"
    with refused("42501", "not a row that this role can see"):
        call(north, "fetch_text", retriever="notes", key="2")


@pytest.mark.slow
def test_policies_apply_on_top(search, owner, north):
    owner.execute(
        "ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON notes USING (topic = 'x')"
    )
    assert found(be(north, "a"), "fox owl") == [1]


def test_require_row_security_wants_a_policy_or_a_tenant_column(host, owner, north, commands):
    create(owner)
    with refused("42501", "neither a policy nor a tenant column"):
        found(north, "fox", require_row_security=True)
    assert (
        len(Search("notes", ["body"]).run(north, "fox", identity=Identity(claims={"sub": "1"})))
        == 3
    )
    commands.init(*INIT)  # A search that is older than its index takes that column too.
    assert found(be(north, "a"), "fox", require_row_security=True) == [1]


def test_a_search_keeps_its_tenant_column(owner, north, commands):
    commands.init(*INIT)
    create(owner)
    assert call(owner, "describe_retriever", retriever="notes")["filter_keys"] == []
    commands.init("notes", "--drop")
    create(owner, description="Replaced")
    assert call(owner, "search_settings", search="notes")["tenant_column"] == "tenant"
    with refused("42501"):
        found(north, "fox")
    owner.execute("ALTER TABLE notes RENAME tenant TO shop")
    with refused("55000", "drifted"):
        found(be(north, "a"), "fox")
    call(owner, "alter_search", search="notes", settings={"tenant_column": "shop"})
    assert found(north, "fox") == [1]
    for cleared in (None, False):
        call(owner, "alter_search", search="notes", settings={"tenant_column": cleared})
        assert found(north, "fox") == [1, 4, 2]


def test_a_view_must_show_the_tenant_column(owner, north, commands):
    owner.execute(
        """CREATE VIEW shown AS TABLE notes; CREATE VIEW renamed AS SELECT id, body, tenant AS shop FROM notes;
        GRANT SELECT ON shown, renamed TO readers"""
    )
    for view in ("shown", "renamed"):
        create(owner, search=view, source_table=view, key_columns=["id"])
    commands.init(*INIT)
    assert found(be(north, "a"), "fox", search="shown") == [1]
    with refused("42703", "lacks the tenant column"):
        found(north, "fox", search="renamed")
    call(owner, "alter_search", search="renamed", settings={"tenant_column": "shop"})
    assert found(north, "fox", search="renamed") == [1]


def test_other_calls_on_its_collection_need_the_tenant(owner, admin, north, worker):
    create(owner)
    call(owner, "alter_search", search="notes", settings={"tenant_column": "tenant"})
    source = {"collection": "notes", "source_name": "text"}
    common = {"collection": "notes", "source": "text", "columns": None, "rerank": None}
    for name, sql in {
        "every": "SELECT id FROM notes ORDER BY id",
        "limited": "SELECT id FROM notes ORDER BY id LIMIT 2",
        "scoped": "SELECT id FROM notes n WHERE ${filter:n} ORDER BY id LIMIT 2",
    }.items():
        define(admin, name, branches=[branch(sql)], **common)
    for attempt in (
        lambda: rerank(north, **source),
        lambda: prepare(north, [1], **source),
        lambda: retrieve(north, retriever="every"),
    ):
        with refused("42501", "names no tenant"):
            attempt()
    assert sorted(order(rerank(be(north, "a"), **source))) == [1, 3]
    for name, expected in {
        "every": (["1", "3"], None),
        "limited": (["1"], "filtered_after_limit"),
        "scoped": (["1", "3"], None),
    }.items():
        given = retrieve(north, retriever=name)
        assert ([row["key"] for row in given["rows"]], given["incomplete_reason"]) == expected
    envelope = prepare(north, [1], **source)
    with refused("42501"):
        finalize(be(north, "b"), envelope)


@pytest.mark.slow
def test_a_row_moves_between_tenants_with_its_vectors(host, owner, north, commands, embedder):
    commands.init("notes", "--text", "body")
    create(owner, embedder="e")
    commands.run("embed", "notes")
    owner.execute(
        "UPDATE notes SET tenant = '' WHERE id = 4; ALTER TABLE notes ALTER tenant SET NOT NULL"
    )
    commands.init(*INIT)  # The vectors outlive this too.
    owner.execute(
        "ALTER TABLE notes ALTER tenant DROP NOT NULL; UPDATE notes SET tenant = NULL WHERE id = 4"
    )
    owner.execute(
        """CREATE FUNCTION derive() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.tenant := NEW.topic; RETURN NEW; END';
        CREATE TRIGGER derive BEFORE UPDATE OF topic ON notes FOR EACH ROW EXECUTE FUNCTION derive()"""
    )
    for change, expected in (
        ("SET tenant = 'a' WHERE id = 2", ({1, 2, 3}, None)),
        ("SET tenant = NULL WHERE id = 1", ({2, 3}, None)),
        ("SET topic = 'b' WHERE id = 3", ({2}, None)),
        ("SET tenant = 'a' WHERE id = 4", ({2, 4}, "not_embedded")),
    ):
        owner.execute(f"UPDATE notes {change}")
        keys, reason = found_and_reason(be(north, "a"), "fox")
        assert (set(keys), reason) == expected
    assert column(owner, f"SELECT key0 || key1 FROM {INDEX}.chunks ORDER BY 1") == [
        "a2",
        "a4",
        "b3",
    ]
    assert one(owner, f"SELECT count(*) FROM {INDEX}.pending") == 0
    assert "Embedded 1 chunks" in commands.run("embed", "notes")
    assert answer(north, "fox")["complete"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "tenant"),
    [
        ("int", 7),
        ("uuid", uuid.UUID(int=7)),
        ("numeric", "7.0"),
        ("varchar(5)", "sever"),
        ("mood", "sad"),
    ],
)
def test_tenants_of_other_types(owner, north, commands, kind, tenant, server_log):
    owner.execute(
        f"""CREATE TYPE mood AS ENUM ('sad', 'glad'); ALTER TABLE notes ADD shop {kind};
        UPDATE notes SET shop = '{tenant}' WHERE id = 2"""
    )
    commands.init("notes", "--text", "body", "--tenant-column", "shop")
    notes = Search("notes", ["body"])
    assert [row.key for row in notes.run(north, "fox", identity=Identity(tenant=tenant))] == ["2"]
    create(owner)
    assert found(be(north, str(tenant)), "fox") == [2]
    if "char" in kind or kind == "int":
        assert found(be(north, f"{tenant}0000000000"), "fox") == []
    else:
        with refused("22023", "the tenant"):
            found(be(north, SENTINEL), "fox")
        assert SENTINEL not in server_log()


@pytest.mark.parametrize("text_columns", [None, ["body"]])
def test_no_tenant_gets_every_row_once_the_index_lacks_its_tenant_column(
    owner, north, commands, text_columns
):
    commands.init(*INIT)
    notes, b = Search("notes", text_columns), Identity(tenant="b")
    assert [row.key for row in notes.run(north, "fox", identity=b)] == ["2"]
    assert "--tenant-column" in commands.init("notes", "--drop")
    with pytest.raises(PermissionDenied if text_columns else NotFound):
        notes.run(north, "fox", identity=b)
    commands.init(*INIT[:3])
    # The server gives "" for a token with no tenant.
    for set_tenant, identity in (("", b), ("", Identity(tenant="")), ("b", None)):
        with pytest.raises(PermissionDenied, match="has no tenant column"):
            notes.run(be(north, set_tenant), "fox", identity=identity)
        with pytest.raises(PermissionDenied, match="has no tenant column"):
            notes.fetch_text(north, "1", identity=identity)
    assert len(notes.run(be(north, ""), "fox")) == 3
    for column_name, n_rows in ((False, 3), ("tenant", 1)):
        declared = Search("notes", text_columns, tenant_column=column_name)
        assert len(declared.run(north, "fox", identity=b)) == n_rows
    owner.execute(
        "ALTER TABLE notes ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON notes USING (topic = 'x')"
    )
    for other in (
        "TO owner USING (tenant = current_setting('pgcontext.tenant'))",
        "USING (tenant = current_setting('pgcontext.tenant_id', true))",
    ):
        owner.execute(f"CREATE POLICY other ON notes {other}")
        with pytest.raises(PermissionDenied, match="no policy reads the tenant"):
            notes.run(north, "fox", identity=b)
        owner.execute("DROP POLICY other ON notes")
    owner.execute("ALTER POLICY p ON notes USING (tenant = current_setting('pgcontext.tenant'))")
    assert [row.key for row in notes.run(north, "fox", identity=b)] == ["2"]
    with pytest.raises(PermissionDenied):  # That policy does not bind the owner.
        notes.run(owner, "fox", identity=b)


def test_a_search_that_is_under_way_when_the_index_is_dropped(owner, north, commands, monkeypatch):
    commands.init(*INIT)
    migrations, run_branches = [commands.run("init", "notes", "--drop")], pipeline._run_branches

    def drop_first(*arguments):
        while migrations:
            owner.execute(migrations.pop())
        return run_branches(*arguments)

    monkeypatch.setattr(pipeline, "_run_branches", drop_first)
    with pytest.raises(PermissionDenied, match="has no tenant column"):
        Search("notes", ["body"]).run(north, "fox", identity=Identity(tenant="b"))


def test_a_registered_search_that_is_starting_when_the_index_is_dropped(owner, admin, commands):
    create(owner)
    commands.init(*INIT)
    assert found(be(admin, "b"), "fox") == [2]  # This also loads the engine.
    admin.execute(DROP_BEFORE_READING_THE_INDEX.format(commands.run("init", "notes", "--drop")))
    with refused("55000", "changed while the request was in flight"):
        found(admin, "fox")


def test_a_search_outlasts_a_drop_just_before_its_highlights(owner, north, commands, monkeypatch):
    commands.init(*INIT[:3])
    migrations, find = [commands.run("init", "notes", "--drop")], highlights.find

    def drop_first(*arguments):
        while migrations:
            owner.execute(migrations.pop())
        return find(*arguments)

    monkeypatch.setattr(highlights, "find", drop_first)
    hits = Search("notes", ["body"]).run(north, "owl")
    assert [row.passage[slice(*row.highlights[0])] for row in hits] == ["owl", "owl"]


def test_embed_takes_no_notice_of_a_default_tenant(owner, commands, monkeypatch):
    commands.init(*INIT[:3])
    monkeypatch.setenv("PGOPTIONS", "-c pgcontext.tenant=a")
    assert "has no tenant column" in commands.run("search", "notes", "fox", exit_code=1)
    commands.run("embed", "notes")


def test_a_file_says_that_a_table_is_shared_but_cannot_overrule_its_index(
    north, commands, tmp_path
):
    table = {"source_table": "notes", "text_columns": ["body"]}
    fields = table | {"params": [QUESTION], "query_param": "q", "branches": [{"kind": "keyword"}]}
    retrievers = {"plain": fields, "shared": fields | {"tenant_column": False}}
    path, b = configs.write(tmp_path / "searches.toml", retrievers=retrievers), Identity(tenant="b")
    plain, shared = (Search.from_config(path, name) for name in retrievers)
    with pytest.raises(PermissionDenied, match="has no tenant column"):
        plain.run(north, "fox", identity=b)
    assert len(shared.run(north, "fox", identity=b)) == 3
    commands.init(*INIT)
    assert len(shared.run(north, "fox", identity=b)) == 1


def test_searches_that_are_older_than_the_index_keep_its_tenant_column(owner, north, commands):
    owner.execute(
        """CREATE VIEW shown AS TABLE notes; CREATE TABLE others AS TABLE notes;
        CREATE VIEW unrelated AS TABLE others; GRANT SELECT ON shown, unrelated TO readers"""
    )
    for name in ("notes", "shown", "unrelated"):
        create(owner, search=name, source_table=name, key_columns=["id"])
    commands.init(*INIT)
    commands.init("notes", "--drop")
    for name in ("notes", "shown"):
        with refused("42501", "names no tenant"):
            found(be(north, ""), "fox", search=name)
        assert found(be(north, "b"), "fox", search=name) == [2]
    assert len(found(north, "fox", search="unrelated")) == 3


def test_a_search_on_a_partition_keeps_it_too(owner, north, commands):
    owner.execute(
        """CREATE TABLE parent (LIKE notes INCLUDING ALL) PARTITION BY RANGE (id);
        ALTER TABLE parent ATTACH PARTITION notes DEFAULT"""
    )
    create(owner)
    commands.init("parent", *INIT[1:])
    commands.init("parent", "--drop")
    assert found(be(north, "b"), "fox") == [2]


@pytest.mark.parametrize("change", ["renamed table", "renamed column", "another owner"])
def test_the_index_stays_while_a_search_could_not_keep_its_tenant_column(
    owner, admin, commands, change
):
    table = "moved" if change == "renamed table" else "notes"
    shown = "id, body, tenant AS shop" if change == "renamed column" else "*"
    maker = admin if change == "another owner" else owner
    maker.execute(f"CREATE VIEW shown WITH (security_invoker) AS SELECT {shown} FROM notes")
    create(maker, source_table="notes" if table == "moved" else "shown", key_columns=["id"])
    commands.init(*INIT)
    if table == "moved":
        owner.execute("ALTER TABLE notes RENAME TO moved")
    assert '"notes" would show every' in commands.run("init", table, "--drop", exit_code=1)
    call(maker, "drop_search", search="notes")
    commands.init(table, "--drop")


def test_python_and_the_commands(owner, north, commands, tmp_path):
    commands.init(*INIT)
    create(owner)
    for each in (Search("notes", ["body"]), Search.registered("notes")):
        assert [row.key for row in each.run(north, "fox", identity=Identity(tenant="b"))] == ["2"]
        assert each.fetch_text(north, "2", identity=Identity(tenant="b")).text == "fox owl"
        with pytest.raises(PermissionDenied):  # The last call's tenant is gone.
            each.run(north, "fox")
    owner.execute(
        """ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY p ON notes USING (topic = current_setting('app.topic'))"""
    )
    caller = "--tenant", "a", "--setting", "app.topic=y"
    for more in ([], ["--text", "body"]):
        printed = commands.run("search", "notes", "fox owl", "--json", *more, *caller, role="north")
        assert [row["key"] for row in json.loads(printed)["rows"]] == ["3"]
    assert "--tenant" in commands.run(
        "search", "notes", "fox", *caller[2:], role="north", exit_code=1
    )
    assert "NAME=VALUE" in commands.run("search", "notes", "fox", "--setting", "x", exit_code=2)
    (judgments := tmp_path / "judged.csv").write_text("query,key,relevance\nowl,3,1\n")
    assert "1.000" in commands.run("eval", "notes", judgments, *caller, role="north")
    caller = "--tenant", "b", *caller[2:]
    assert "None of the judged keys" in commands.run(
        "eval", "notes", judgments, *caller, role="north", exit_code=1
    )
