"""Index HTML pages while an application edits them, find a deep answer, and replace the embedder.

The folder is that of Debian's postgresql-doc, such as /usr/share/doc/postgresql-doc-15/html. The
database has no PL/Python, and its owner is no superuser. It fails if a write or a search does.
"""

import random
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import psycopg

from pgcontext_rerank import Identity, Search
from tools import models
from tools.cluster import Cluster, throwaway

from .data import folder_argument
from .search import INIT, run_command

Connection = psycopg.Connection[Any]

NEXT_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Ann may read every page but each third one.
SCHEMA = """
    CREATE TABLE pages (name text PRIMARY KEY, title text, body text, updated_at timestamptz DEFAULT now());
    CREATE TABLE shares (member text, page text, PRIMARY KEY (member, page));
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.updated_at := now(); RETURN NEW; END';
    CREATE TRIGGER touch BEFORE UPDATE ON pages FOR EACH ROW EXECUTE FUNCTION touch();
    ALTER TABLE pages ENABLE ROW LEVEL SECURITY;
    CREATE POLICY shared ON pages USING (name IN (
        SELECT page FROM shares WHERE member = current_setting('app.member')));
    GRANT SELECT ON pages, shares TO reader"""
ANN = Identity(role="reader", settings={"app.member": "ann"})
# Each question, with its page and some words of the answer.
QUESTIONS = {
    "which setting stops a session that sits doing nothing inside an open transaction?": (
        "runtime-config-client.html",
        "idle",
    ),
    "how do I avoid waiting for rows that another session has locked?": (
        "sql-select.html",
        "SKIP LOCKED",
    ),
    "what happens if old rows are never frozen and the transaction counter overflows?": (
        "routine-vacuuming.html",
        "wraparound",
    ),
    "can I build an index without blocking writers?": ("sql-createindex.html", "without"),
    "how do I keep a replica's long queries from being killed by cleanup on the main server?": (
        "hot-standby.html",
        "cancel",
    ),
}


def repeat(
    is_done: threading.Event, pause: float, action: Callable[[], object]
) -> tuple[int, float]:
    """Return how often it ran, and its longest time in milliseconds."""
    times = []
    while not is_done.wait(pause):
        started = time.perf_counter()
        action()
        times.append((time.perf_counter() - started) * 1000)
    return len(times), max(times)


def load(cluster: Cluster, folder: Path) -> list[str]:
    with cluster.connect() as admin:
        admin.execute("CREATE ROLE reader; CREATE ROLE keeper LOGIN IN ROLE reader")
        admin.execute("CREATE DATABASE docs OWNER keeper TEMPLATE template0")
    paths = sorted(folder.glob("*.html"))
    with cluster.connect("docs", "keeper") as keeper:
        keeper.execute(SCHEMA)
        for number, path in enumerate(paths):
            body = path.read_text(encoding="utf-8")
            title = "".join(re.findall("<title>(.*?)</title>", body, re.DOTALL)[:1])
            keeper.execute("INSERT INTO pages VALUES (%s, %s, %s)", [path.name, title, body])
            if number % 3 or path.name in str(QUESTIONS):
                keeper.execute("INSERT INTO shares VALUES ('ann', %s)", [path.name])
        keeper.execute("ANALYZE")
    return [path.name for path in paths]


def show_answers(search: Search, connection: Connection) -> None:
    """Print each question's best hit, and where its expected answer is. Some question must have that."""
    n_answered = 0
    for question, (page, words) in QUESTIONS.items():
        hits = search.run(connection, question, identity=ANN)
        click.echo(f"  {question} First is {hits[0].key}.")
        for each in hits:
            if each.key == page:
                has_words = words in str(each.passage)
                n_answered += has_words
                place = f"rank {each.rank}, at character {each.passage_start:,}"
                click.echo(f'    {page}: {place}, {"with" if has_words else "without"} "{words}"')
    assert n_answered


@click.command(help=__doc__)
@folder_argument
def main(folder: Path) -> None:
    manifests = [f"--manifest={models.imported(each)}" for each in (models.MINILM, models.EMBEDDER)]
    is_done, chance = threading.Event(), random.Random(0)
    with throwaway() as cluster, ThreadPoolExecutor() as pool:
        names, dsn = load(cluster, folder), cluster.dsn("docs", "keeper")
        first, second, config = (
            f"unix:{cluster.folder}/a",
            f"unix:{cluster.folder}/b",
            cluster.folder / "s.toml",
        )
        table = f'source_table = "pages"\ntext_columns = ["title", "body"]\nreranker = "{first}"'
        config.write_text(
            f'[searches.old]\n{table}\nembedder = "{first}"\n[searches.new]\n{table}\nembedder = "{second}"'
        )
        with (
            models.serving(first, cluster.folder / "a.log", *manifests),
            models.serving(
                second, cluster.folder / "b.log", f"--manifest={models.imported(NEXT_EMBEDDER)}"
            ),
            psycopg.connect(dsn, autocommit=True) as keeper,
            psycopg.connect(dsn, autocommit=True) as writer,
            psycopg.connect(dsn, autocommit=True) as reader,
        ):
            dates: dict[str, object] = dict(
                keeper.execute("SELECT name, updated_at FROM pages").fetchall()
            )
            live = [Search.from_config(config, "old")]

            def edit() -> None:
                sql = (
                    "UPDATE pages SET body = body || %s WHERE name = %s RETURNING name, updated_at"
                )
                dates.update(
                    writer.execute(
                        sql, [f"<p>Note {chance.random()}.</p>", chance.choice(names)]
                    ).fetchall()
                )

            def ask() -> None:
                assert live[-1].run(reader, chance.choice(list(QUESTIONS)), identity=ANN)

            def step(*arguments: str) -> None:
                started = time.perf_counter()
                run_command(dsn, *arguments)
                click.echo(f"{' '.join(arguments[:2])} took {time.perf_counter() - started:.0f} s")

            writes = pool.submit(repeat, is_done, 0.5, edit)
            try:
                step("init", "pages", *INIT)
                searches = pool.submit(repeat, is_done, 5, ask)
                step("embed", "old", "--config", str(config))
                show_answers(live[-1], keeper)
                step("embed", "new", "--config", str(config))
                live.append(Search.from_config(config, "new"))
                step("vectors", "pages", "--drop", f"{models.EMBEDDER}@1")
                show_answers(live[-1], keeper)
            finally:
                is_done.set()
            click.echo("{} writes, the longest {:.0f} ms.".format(*writes.result()))
            click.echo("{} searches, the longest {:.0f} ms.".format(*searches.result()))
            assert dict(keeper.execute("SELECT name, updated_at FROM pages").fetchall()) == dates
            click.echo(f"None failed, and each of the {len(dates)} dates is the application's own.")


if __name__ == "__main__":
    main()
