"""How keyword search grows with a tenant's rows, and with the other tenants'. Ratios from one run."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import psycopg

from tools.cluster import Cluster, throwaway

from .data import Data, folder_argument
from .search import run_command

Connection = psycopg.Connection[Any]
SMALL, LARGE, ALL = 5_000, 100_000, 1_000_000
QUESTIONS = 40

# Of the type text, `tenant` would need COLLATE "C" for its index to serve current_user.
TABLE = """
    CREATE TABLE {0} (id int PRIMARY KEY, tenant name NOT NULL, title text, body text,
                      words tsvector GENERATED ALWAYS AS (to_tsvector('english', title || ' ' || body)) STORED);
    CREATE INDEX ON {0} (tenant);
    ALTER TABLE {0} ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON {0} USING (tenant = current_user);
    GRANT SELECT ON {0} TO small, large"""
# The tenants' rows are mixed through the table. Those of the rest have only a title.
CROWD = f"""
    INSERT INTO crowd (id, tenant, title, body)
    SELECT n, tenant, title, CASE WHEN tenant IN ('small', 'large') THEN body END
    FROM generate_series(1, {ALL}) n,
         concat(CASE WHEN mod(n, {ALL // SMALL}) = 0 THEN 'small'
                     WHEN mod(n, {ALL // LARGE}) = 1 THEN 'large' ELSE 'other ' || mod(n, 997) END) tenant,
         LATERAL (SELECT * FROM corpus WHERE place = mod(n, (SELECT count(*) FROM corpus)) OFFSET 0) paper"""
ALONE = "INSERT INTO alone SELECT id, tenant, title, body FROM crowd WHERE tenant = 'small'"
TS_RANK = """
    SELECT id FROM crowd, pgcontext.any_words('english', %s) query
    WHERE words @@ query ORDER BY ts_rank(words, query, 1) DESC LIMIT 100"""


def set_up(cluster: Cluster, data: Data) -> None:
    with cluster.connect() as admin:
        admin.execute("""
            CREATE EXTENSION pgcontext_rerank CASCADE; CREATE ROLE small LOGIN; CREATE ROLE large LOGIN;
            CREATE TABLE corpus (place int PRIMARY KEY, title text, body text)""")
        with admin.cursor().copy("COPY corpus FROM STDIN") as copy:
            for place, (title, body) in enumerate(data.corpus.values()):
                copy.write_row((place, title, body))
        for table, rows in (("crowd", CROWD), ("alone", ALONE)):
            admin.execute(TABLE.format(table))
            run_command(cluster.dsn(), "init", table, "--text", "title", "body", "--apply")
            admin.execute(rows)
            admin.execute("VACUUM ANALYZE")
            admin.execute("SELECT pgcontext.create_search(%s, %s, '{title, body}')", [table, table])


def timed(connection: Connection, sql: str, question: str) -> float:
    started = time.perf_counter()
    connection.execute(sql, [question], prepare=False).fetchall()
    return (time.perf_counter() - started) * 1000


def branch(connection: Connection, question: str) -> float:
    sql = "SELECT pgcontext.retrieve('crowd', jsonb_build_object('q', %s::text))"
    ((answer,),) = connection.execute(sql, [question]).fetchall()
    return float(answer["branches"][0]["millis"])


def compare(title: str, questions: list[str], *two: Callable[[str], float]) -> None:
    """They take turns, after a round to warm up."""
    times = [[each(question) for each in two] for question in questions * 2][len(questions) :]
    ours, other = (statistics.median(each) for each in zip(*times, strict=True))
    click.echo(f"{title}: {ours:.0f} ms against {other:.0f} ms, {ours / other:.2f} times")


@click.command(help=__doc__)
@folder_argument
def main(folder: Path) -> None:
    data = Data(folder)
    questions = [each.text for each in data.queries[:QUESTIONS]]
    with throwaway() as cluster:
        set_up(cluster, data)
        with cluster.connect(user="small") as small, cluster.connect(user="large") as large:
            for rows, tenant in ((SMALL, small), (LARGE, large)):
                title = f"The keyword branch against ts_rank, at {rows:,} visible rows"
                compare(title, questions, partial(branch, tenant), partial(timed, tenant, TS_RANK))
            among, alone = (
                partial(timed, small, f"SELECT * FROM pgcontext.search('{table}', %s)")
                for table in ("crowd", "alone")
            )
            compare(f"{SMALL:,} rows among {ALL:,}, against alone", questions, among, alone)


if __name__ == "__main__":
    main()
