"""`init` never changes or drops what it did not make."""

import pytest

from support.searches import create, found, make_notes
from support.sql import column, one

TEXT = ("notes", "--text", "body")


@pytest.fixture
def dump(cluster, database):
    """Return the table's definition and rows, and the functions beside it, as pg_dump has them."""

    def lines():
        dumped = cluster.run("pg_dump", "--schema=public", database).splitlines()
        return [each for each in dumped if not each.startswith("\\")]  # Those have a random key.

    return lines


@pytest.mark.parametrize(
    ("own", "options"),
    [
        (
            "ADD embedding real[] DEFAULT '{1}', ADD embedding_model text DEFAULT 'ada'",
            ["--vector-column", "embedding"],
        ),
        ("ADD v_model text DEFAULT 'ada'", ["--vector-column", "v", "--dimensions", 4]),
        ("ADD search_vector_model text DEFAULT 'ada'", ["--dimensions", 4]),
        ("ADD search_vector real[] DEFAULT '{1}'", ["--dimensions", 4]),
        ("ADD search_vector vector(2) DEFAULT '[1, 2]'", ["--dimensions", 4]),
        (
            "ADD search_vector vector(2) DEFAULT '[1, 2]'",
            ["--dimensions", 4, "--vector-column", "search_vector"],
        ),
        ("ADD search_words tsvector DEFAULT 'own'", []),
    ],
)
def test_a_users_column_of_the_same_name_is_refused(request, owner, commands, dump, own, options):
    if "vector(" in own:
        request.getfixturevalue("pgvector")
    make_notes(owner, ["refunds"])
    owner.execute(f"ALTER TABLE notes {own}")
    before = dump()
    assert own.split()[1] in commands.init(*TEXT, *options, exit_code=1)
    assert dump() == before


def test_a_users_vectors_and_their_model_column_are_searched_as_they_are(
    host, owner, north, commands, embedder
):
    make_notes(owner, ["x"])
    owner.execute(
        """ALTER TABLE notes ADD v real[] DEFAULT '{4, 0, 0, 1}', ADD v_model text DEFAULT 'ada',
            ADD search_vector real[] DEFAULT '{1}', ADD search_vector_model text DEFAULT 'ada'"""
    )
    commands.init(*TEXT)
    create(owner, vector_column="v", embedder="e")
    assert found(north, "a") == [1]
    own = "SELECT v, v_model, search_vector, search_vector_model FROM notes"
    assert owner.execute(own).fetchall() == [([4, 0, 0, 1], "ada", [1], "ada")]


def test_a_users_function_of_the_same_name_stays(owner, commands):
    make_notes(owner, ["refunds"])
    owner.execute(
        """ALTER TABLE notes ADD embedding real[] DEFAULT '{1}';
        CREATE FUNCTION notes_reset_embedding() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN NEW.topic := ''edited''; RETURN NEW; END';
        CREATE TRIGGER own BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION notes_reset_embedding()"""
    )
    commands.init(*TEXT, "--vector-column", "embedding")
    edited = owner.execute("UPDATE notes SET body = 'x' RETURNING topic, embedding").fetchall()
    assert edited == [("edited", None)]


def test_a_users_trigger_of_the_same_name_stays(owner, commands, dump):
    make_notes(owner, ["refunds"])
    owner.execute(
        """ALTER TABLE notes ADD v real[];
        CREATE TRIGGER zz_reset_v BEFORE UPDATE ON notes FOR EACH ROW WHEN (NEW.v IS NULL)
        EXECUTE FUNCTION suppress_redundant_updates_trigger()"""
    )
    before = dump()
    assert "zz_reset_v" in commands.init(*TEXT, "--vector-column", "v", exit_code=1)
    assert dump() == before


def test_a_renamed_column_does_not_take_over_a_users_model_column(owner, commands, dump):
    make_notes(owner, ["refunds"])
    commands.init(*TEXT, "--vector-column", "v", "--dimensions", 1)
    owner.execute(
        """ALTER TABLE notes RENAME v TO w; ALTER TABLE notes ADD w_model text DEFAULT 'ada';
        UPDATE notes SET w = '{1}'"""
    )
    before = dump()
    assert "w_model" in commands.init(*TEXT, "--vector-column", "w", exit_code=1)
    assert dump() == before


@pytest.mark.parametrize(
    "dependent",
    [
        "CREATE INDEX own ON notes USING gin (search_words)",
        "ALTER TABLE notes ADD CHECK (search_words IS NOT NULL)",
        "GRANT SELECT (search_words) ON notes TO stranger",
        "CREATE TABLE old () INHERITS (notes); CREATE INDEX ON old USING gin (search_words)",
    ],
)
def test_what_a_user_put_on_inits_words_is_not_dropped(owner, commands, dump, dependent):
    make_notes(owner, ["refunds"])
    commands.init(*TEXT)
    owner.execute(dependent)
    before = dump()
    assert "depends on it" in commands.init(*TEXT, "title", exit_code=1)
    assert dump() == before


def test_new_dimensions_keep_a_users_vectors_and_index(pgvector, owner, commands):
    make_notes(owner, ["refunds"])
    commands.init(*TEXT, "--dimensions", 2)
    owner.execute(
        """UPDATE notes SET search_vector = '[1, 2]';
        CREATE INDEX own ON notes USING hnsw (search_vector vector_l2_ops)"""
    )
    assert "dimensions" in commands.init(*TEXT, "--dimensions", 3, exit_code=1)
    assert column(owner, "SELECT search_vector::real[] FROM notes") == [[1, 2]]
    owner.execute("UPDATE notes SET search_vector_model = 'letters@7'")
    commands.init(*TEXT, "--dimensions", 3)
    owner.execute("UPDATE notes SET search_vector = '[1, 2, 3]'")
    assert one(owner, "SELECT to_regclass('own')")


def test_a_model_column_that_replaced_inits_is_the_users(owner, commands, dump):
    make_notes(owner, ["refunds"])
    owner.execute("ALTER TABLE notes ADD embedding real[] DEFAULT '{1}'")
    commands.init(*TEXT, "--vector-column", "embedding")
    owner.execute(
        """ALTER TABLE notes DROP embedding_model CASCADE;
        ALTER TABLE notes ADD embedding_model text DEFAULT 'ada'"""
    )
    before = dump()
    assert "did not add" in commands.init(*TEXT, "--vector-column", "embedding", exit_code=1)
    assert dump() == before


def test_a_users_remark_on_inits_words_stays(owner, commands):
    make_notes(owner, ["refunds"])
    commands.init(*TEXT)
    comment = """SELECT col_description(attrelid, attnum) FROM pg_attribute
        WHERE attrelid = 'notes'::regclass AND attname = 'search_words'"""
    owner.execute(f"COMMENT ON COLUMN notes.search_words IS $${one(owner, comment)} @omit$$")
    commands.init(*TEXT, "--language", "german")
    assert one(owner, comment).endswith('"german", "folding": 1, "is_unicode": true} @omit')
