"""Reading the index of the table `notes` directly, as its owner."""

import subprocess
from contextlib import contextmanager

from tools.front import COMMAND

from .puppet import letters
from .searches import answer
from .sql import column

INDEX = "pgcontext_notes"
TEXT = ("notes", "--text", "body")
SENTENCES = [f"Sentence {n} of the handbook says nothing of note." for n in range(2000)]


def prose(n_sentences, first=0):
    """About 48 characters for each sentence."""
    return " ".join(SENTENCES[first : first + n_sentences])


def indexed_keys(owner):
    return column(owner, f"SELECT DISTINCT key0 FROM {INDEX}.chunks ORDER BY 1")


def stored_words(owner, key):
    """The lexemes that the index's own table has. A search would also find a row that it lacks."""
    words = f"SELECT DISTINCT unnest(tsvector_to_array(words)) FROM {INDEX}.chunks WHERE key0 = %s"
    return set(column(owner, words, key))


def wrong_vectors(owner):
    """The keys of the rows, all of one chunk, that lack the puppet's vector or have any other."""
    rows = owner.execute(
        f"""SELECT id, body, (SELECT json_agg(vector::real[]) FROM {INDEX}.vectors WHERE key0 = id)
        FROM notes ORDER BY id"""
    )
    return [
        key
        for key, body, vectors in rows
        if [[round(each / vector[-1]) for each in vector] for vector in vectors or []]
        != [letters(body)]
    ]


def found_and_reason(connection, question, **options):
    given = answer(connection, question, **options)
    return [int(row["key"]) for row in given["rows"]], given["incomplete_reason"]


@contextmanager
def running(commands, *arguments):
    command = [COMMAND, *map(str, arguments), "--dsn", commands.dsn()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()
