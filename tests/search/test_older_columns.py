"""The columns that 0.2.0 added stay searchable, are only read, and give way to an index."""

import re
from contextlib import nullcontext

import psycopg
import pytest

from support import configs
from support.indexes import found_and_reason, prose
from support.puppet import letters, vectors
from support.searches import create, found, make_notes, outcome, search
from support.sql import call, column, one, refused
from tools import releases

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("host")]
ROWS = "SELECT (notes, xmin)::text FROM notes ORDER BY id"


@pytest.fixture
def older_init(release_0_2, commands):
    return lambda *arguments: releases.run_command(
        release_0_2, commands.dsn(), "init", *arguments, "--apply"
    )


@pytest.fixture
def filled(owner, older_init, release_0_2, commands, embedder, tmp_path):
    make_notes(owner, ["aaaa", "bbbb", f"{prose(99)} {'c' * 99}"])
    older_init("notes", "--text", "body", "--dimensions", 4)
    table = {"source_table": "notes", "text_columns": ["body"], "embedder": embedder.address}
    config = configs.write(tmp_path / "older.toml", searches={"notes": table})
    releases.run_command(release_0_2, commands.dsn(), "embed", "notes", "--config", config)
    create(owner, embedder="e")


def drop_as_advised(owner, printed):
    owner.execute("\n".join(re.findall(r"(?m)^--   (.*)", printed)))


def test_a_search_moves_over_once_the_index_can_replace_them(filled, owner, north, commands):
    def nearest():
        rows = search(north, "c")
        return rows[0].key, outcome(rows)

    # Only the columns have this, so it shows which of the two a search reads.
    owner.execute("UPDATE notes SET search_vector = '{0, 0, 1, 1}' WHERE id = 2")
    rows, by_column = column(owner, ROWS), ("2", ("fused", None))
    assert "init public.notes --text body --apply" in commands.run("embed", "notes", exit_code=1)
    assert nearest() == by_column
    owner.execute(commands.run("init", "notes", "--text", "body"))
    assert nearest() == by_column
    printed = commands.init("notes")
    assert nearest() == by_column
    commands.run("embed", "notes")
    assert nearest()[0] == "3" and column(owner, ROWS) == rows
    drop_as_advised(owner, printed)
    assert nearest() == ("3", ("fused", None)) and "FAIL" not in commands.run("doctor")
    assert list(one(owner, "SELECT to_json(notes) FROM notes")) == [
        "id",
        "body",
        "title",
        "tenant",
        "topic",
    ]
    assert "earlier release" not in commands.init("notes")


def test_a_search_outlives_the_columns_that_it_chose(filled, owner, north, commands, embedder):
    printed = commands.init("notes", "--text", "body")

    def move_over_meanwhile(request):
        embedder.embed = vectors
        commands.run("embed", "notes")
        drop_as_advised(owner, printed)
        return vectors(request)

    search(north, "b")
    embedder.embed = move_over_meanwhile
    assert found_and_reason(north, "b")[0][0] == 2


def test_another_model_needs_the_index(filled, embedder, admin, north, commands):
    embedder.embedder["model_revision"] = 8
    call(admin, "register_embedder", embedder="e", address=embedder.address)
    with refused("55000", "another model"):
        search(north, "a")
    commands.init("notes", "--text", "body")
    assert found_and_reason(north, "aaaa") == ([1], "not_embedded")


def test_a_column_of_the_users_that_embed_filled_stays(
    owner, north, older_init, commands, embedder
):
    make_notes(owner, ["aaaa", "bbbb"])
    owner.execute("ALTER TABLE notes ADD own real[] DEFAULT '{0, 0, 1, 1}'")
    older_init("notes", "--text", "body", "--vector-column", "own")
    create(owner, vector_column="own", embedder="e")
    printed = commands.init("notes", "--text", "body")
    commands.run("embed", "notes")
    assert found(north, "b") == [2, 1]
    create(owner, embedder="e")
    drop_as_advised(owner, printed)
    assert (found(north, "b"), column(owner, "SELECT own FROM notes")) == (
        [2, 1],
        [[0, 0, 1, 1]] * 2,
    )


def test_a_program_that_writes_its_own_vectors_goes_on(owner, north, older_init, commands):
    make_notes(owner, ["x", "y"])
    older_init("notes", "--text", "body", "--dimensions", 4)
    owner.execute("UPDATE notes SET search_vector = %s::real[] WHERE id = 2", [letters("b")])
    create(owner)
    commands.init("notes", "--text", "body")
    assert found(north, "z", vector=[0.0, 1.0, 0.0, 1.0]) == [2]


def test_doctor_names_a_publication_that_the_words_would_break(owner, admin, older_init, commands):
    make_notes(owner, ["x"])
    admin.execute("ALTER TABLE notes REPLICA IDENTITY FULL; CREATE PUBLICATION p FOR TABLE notes")
    older_init("notes", "--text", "body")
    create(owner)
    is_broken = admin.info.server_version >= 180000
    with pytest.raises(psycopg.errors.InvalidColumnReference) if is_broken else nullcontext():
        owner.execute("UPDATE notes SET body = 'y'")
    assert ("publication" in commands.run("doctor", exit_code=int(is_broken))) == is_broken
    drop_as_advised(owner, commands.init("notes", "--text", "body"))
    owner.execute("UPDATE notes SET body = 'z'; DELETE FROM notes")


def test_a_view_that_adds_text_is_searched_whole(owner, north, older_init):
    make_notes(owner, ["five days"])
    older_init("notes", "--text", "body")
    owner.execute(
        """CREATE VIEW titled WITH (security_invoker) AS
        SELECT id, 'Refunds ' || body AS body, search_words FROM notes; GRANT SELECT ON titled TO north"""
    )
    create(owner, source_table="titled", key_columns=["id"])
    assert found(north, "refunds") == [1]
    create(owner, source_table="titled", key_columns=["id"], words_column="search_words")
    assert (found(north, "refunds"), found(north, "day")) == ([], [1])


@pytest.mark.parametrize("comment", ["NULL", "'For search.'"])
@pytest.mark.parametrize("options", [{}, {"words_column": "search_words"}])
def test_inits_words_never_pass_for_a_users_own(
    owner, north, commands, older_init, comment, options
):
    """A question that is not folded would miss them, and the answer would seem complete."""
    make_notes(owner, ["Häuser in Zürich", "返金は五日以内"])
    older_init("notes", "--text", "body", "--language", "german")
    create(owner, **options)
    owner.execute(
        f"COMMENT ON COLUMN notes.search_words IS {comment}; CREATE VIEW kept AS TABLE notes"
    )
    with refused("55000", "lacks the comment"):
        search(north, "返金")
    commands.init("notes", "--text", "body")
    create(owner)
    assert (found(north, "返金"), found(north, "Haus")) == ([2], [1])


def test_a_view_cannot_hide_inits_words_under_another_name(owner, north, older_init):
    make_notes(owner, ["five days"])
    older_init("notes", "--text", "body")
    owner.execute(
        """CREATE VIEW renamed WITH (security_invoker) AS SELECT id, body, search_words AS words FROM notes;
        CREATE VIEW above WITH (security_invoker) AS TABLE renamed;
        CREATE VIEW own WITH (security_invoker) AS
        SELECT id, body, to_tsvector('english', body) AS words FROM notes; GRANT SELECT ON own TO north"""
    )
    for view in ("renamed", "above"):
        with refused("55000", "words that init made"):
            create(owner, source_table=view, key_columns=["id"], words_column="words")
    create(owner, source_table="own", key_columns=["id"], words_column="words")
    assert found(north, "days") == [1]


def test_a_partition_has_its_tables_words(owner, older_init):
    owner.execute(
        """CREATE TABLE whole (id int PRIMARY KEY, body text) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF whole DEFAULT; INSERT INTO whole VALUES (1, 'Häuser in Zürich')"""
    )
    older_init("whole", "--text", "body", "--language", "german")
    create(owner, source_table="part", words_column="search_words")
    assert found(owner, "Haus") == found(owner, "Zurich") == [1]


def test_a_view_must_show_each_vectors_model(filled, owner):
    def through(columns, **options):
        owner.execute(
            f"""DROP VIEW IF EXISTS shown;
            CREATE VIEW shown WITH (security_invoker) AS SELECT id, body, {columns} FROM notes"""
        )
        create(owner, source_table="shown", key_columns=["id"], embedder="e", **options)

    with refused("55000", "search_vector_model"):
        through("search_vector")
    with refused("55000", "which model"):
        through("search_vector AS own", vector_column="own")
    through("search_vector, search_vector_model")
    assert found(owner, "b")[0] == 2


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE notes DISABLE TRIGGER zz_reset_search_vector",
        "DROP TRIGGER zz_reset_search_vector ON notes",
        "CREATE TABLE heir () INHERITS (notes)",
    ],
)
def test_vectors_that_nothing_keeps_up_are_not_searched(filled, owner, north, commands, change):
    owner.execute(change)
    with refused("55000", "no trigger"):
        search(north, "a")
    assert "no trigger" in commands.run("doctor", exit_code=1)


def test_an_index_scan_does_not_hide_another_models_vectors(pgvector, owner, older_init, embedder):
    make_notes(owner, [])
    older_init("notes", "--text", "body", "--dimensions", 4)
    owner.execute(
        """INSERT INTO notes (id, search_vector, search_vector_model)
        SELECT n, ARRAY[1, n / 1000.0, 0, 1], 'letters@7' FROM generate_series(1, 2000) n;
        CREATE INDEX ON notes USING hnsw (search_vector vector_cosine_ops); ANALYZE notes"""
    )
    create(owner, embedder="e", approximate=True)
    assert outcome(search(owner, "a")) == ("fused", "approximate")
    owner.execute("UPDATE notes SET search_vector_model = 'letters@6' WHERE id = 2000")
    with refused("55000", "another model"):
        search(owner, "a")
