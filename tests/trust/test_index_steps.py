"""After any history of writes, builds and failures, a search equals that of a fresh index on a copy.

Set INDEX_STEPS for a longer run.
"""

import os
import random
from contextlib import suppress
from itertools import count

import psycopg
import pytest

from pgcontext_rerank import Search
from pgcontext_rerank.database.session import ClientSession
from support import configs
from support.indexes import prose
from support.searches import NOTES

STEPS = int(os.environ.get("INDEX_STEPS", "250"))
WORDS = ["fox", "owl", "cab", "baa", "acacia", "返金", "Zürich", "<b>elk</b>"]


class Killed(BaseException):
    pass


class History:
    def __init__(self, seed, owner, other, commands, config, monkeypatch):
        self.chance, self.owner, self.other = random.Random(seed), owner, other
        self.commands, self.config, self.monkeypatch = commands, config, monkeypatch
        #: Whether every chunk must have its vector.
        self.is_embedded = False

    def text(self):
        parts = [
            " ".join(self.chance.choices(WORDS, k=3)) + ".",
            prose(15, self.chance.randrange(4) * 15),
            "\n\n",
        ]
        return self.chance.choice(
            [None, *[" ".join(self.chance.choices(parts, k=n)) for n in (1, 2, 5, 9)]]
        )

    def write(self, connection):
        chance, key = self.chance, self.chance.randrange(12)
        statement, values = chance.choice(
            [
                *[
                    (
                        "INSERT INTO notes (id, body) VALUES (%s, %s) ON CONFLICT DO NOTHING",
                        [key, self.text()],
                    )
                ]
                * 3,
                ("UPDATE notes SET body = %s WHERE id = %s", [self.text(), key]),
                (
                    "UPDATE notes SET body = %s || body WHERE id >= %s",
                    [f"{chance.choice(WORDS)}. ", key],
                ),
                ("UPDATE notes SET body = translate(body, 'ab', 'ba') WHERE id = %s", [key]),
                ("UPDATE notes SET title = %s WHERE id = %s", [chance.choice([None, *WORDS]), key]),
                (
                    "UPDATE notes SET tenant = %s WHERE id = %s",
                    [chance.choice(["north", "south"]), key],
                ),
                ("UPDATE notes SET id = %s WHERE id = %s", [chance.randrange(12), key]),
                ("DELETE FROM notes WHERE id = %s", [key]),
            ]
        )
        with suppress(psycopg.errors.UniqueViolation), connection.transaction():
            connection.execute(statement, values)

    def edit(self):
        self.write(self.owner)
        self.is_embedded = False

    def roll_back(self):
        with self.owner.transaction(force_rollback=True):
            self.write(self.owner)
            self.owner.execute(self.chance.choice(["TRUNCATE notes", "SELECT"]))

    def embed(self):
        self.commands.run("embed", "notes", "--config", self.config)
        self.is_embedded = True

    def start_again_and_be_killed(self):
        self.commands.init("notes", "--drop")
        commits, commit = count(self.chance.randrange(-4, 1)), ClientSession.commit

        def commit_or_die(session, *statements):
            if not next(commits):
                raise Killed
            return commit(session, *statements)

        with self.monkeypatch.context() as patch, suppress(Killed):
            patch.setattr("pgcontext_rerank.index.backfill.BATCH_BYTES", 3000)
            patch.setattr(ClientSession, "commit", commit_or_die)
            self.commands.init("notes", "--text", "title", "body")
        self.is_embedded = False

    def edit_from_before_a_backfill(self):
        self.other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        self.embed()
        for _ in range(3):
            self.write(self.other)
        self.other.execute("COMMIT")
        self.is_embedded = False


@pytest.mark.parametrize(
    ("seed", "steps"), [(0, 30), pytest.param(1, STEPS, marks=pytest.mark.slow)]
)
def test_a_search_equals_that_of_a_fresh_index(
    owner, connect, north, commands, puppet, tmp_path, monkeypatch, seed, steps
):
    shared = {"text_columns": ["title", "body"], "passages_per_row": 3}
    tables = {
        name: {"source_table": name, "embedder": puppet.address, **shared}
        for name in ("notes", "copy")
    }
    config = configs.write(tmp_path / "searches.toml", searches=tables)
    for name in tables:
        owner.execute(NOTES.replace("notes", name))
        commands.init(name, "--text", "title", "body")
    by_words = [Search(name, **shared) for name in tables]
    by_both = [Search.from_config(config, name) for name in tables]
    history, n_hits = History(seed, owner, connect("owner"), commands, config, monkeypatch), 0
    actions = {
        history.edit: 12,
        history.roll_back: 2,
        history.embed: 2,
        history.start_again_and_be_killed: 1,
        history.edit_from_before_a_backfill: 2,
    }
    for action in history.chance.choices(list(actions), list(actions.values()), k=steps):
        action()
        owner.execute("TRUNCATE copy; INSERT INTO copy TABLE notes")
        if history.is_embedded:
            commands.run("embed", "copy", "--config", config)
        question = " ".join(history.chance.sample([*WORDS, "handbook"], 2))
        for searches in [by_words, by_both][: 1 + history.is_embedded]:
            ours, fresh = (each.run(north, question, top_n=40) for each in searches)
            assert (list(ours), ours.complete) == (list(fresh), True), action.__name__
            n_hits += len(ours)
    assert n_hits > steps
