import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import psycopg

from tools import models
from tools.cluster import Cluster, throwaway

Connection = psycopg.Connection[Any]

HERE = Path(__file__).parent
QUESTION = "how long does it take to get my money back?"
SEARCH = """\
SELECT id FROM articles, pgcontext.any_words('english', %(question)s) query
        WHERE words @@ query ORDER BY ts_rank(words, query, 1) DESC LIMIT 20"""
RERANK = f"""\
SELECT a.title, r.score, r.input_rank
FROM pgcontext.rerank('articles', 'text', %(question)s, ARRAY(
        {SEARCH}
     ), 'minilm') r
JOIN articles a ON a.id = r.key ORDER BY r.rank"""
PREPARE = f"""
    SELECT pgcontext.prepare_semantic_rerank('articles', 'text', %(question)s, to_jsonb(ARRAY({SEARCH})),
        %(model)s, 1, ttl_millis => 60000, allow_partial => true)::text"""


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


@contextmanager
def as_shop(cluster: Cluster, shop: str) -> Iterator[Connection]:
    with cluster.connect() as connection:
        connection.execute("SELECT set_config('role', %s, false)", [shop])
        yield connection


def show_orders(cluster: Cluster, shop: str) -> None:
    with as_shop(cluster, shop) as connection:
        after = connection.execute(RERANK, {"question": QUESTION}).fetchall()
    before = sorted(after, key=lambda row: row[2])
    heading(f"{'As role ' + shop + ': full-text search':36}After reranking")
    for rank, (old, (title, score, _)) in enumerate(zip(before, after, strict=True), 1):
        click.echo(f"  {rank}. {old[0]:31}{rank}. {title:20}{score:.4f}")


def show_a_withdrawal(cluster: Cluster, admin: Connection, manifest: Path) -> None:
    heading("Step by step, with a row withdrawn while the worker scores")
    with as_shop(cluster, "bikes") as bikes:
        ((envelope,),) = bikes.execute(PREPARE, {"question": QUESTION, "model": models.MINILM})
        click.echo("  prepare    released the text of the bike shop's candidates")
        command = [*models.WORKER, "score", "--manifest", str(manifest)]
        line = subprocess.check_output(command, input=envelope, encoding="utf-8")
        click.echo("  worker     scored them, with no access to the database")
        admin.execute("UPDATE articles SET shop = 'archive' WHERE title = 'Refunds'")
        click.echo('  meanwhile  another session moved "Refunds" out of that shop')
        ((result,),) = bikes.execute("SELECT pgcontext.finalize_worker_line(%s)", [line])
    titles = dict(admin.execute("SELECT id::text, title FROM articles"))
    returned = ", ".join(titles[row["source_key"]] for row in result["results"])
    click.echo(f"  finalize   {result['status']}: {returned}")
    admin.execute("UPDATE articles SET shop = 'bikes' WHERE shop = 'archive'")


def keep_console_running(cluster: Cluster, admin: Connection) -> None:
    import jwt

    from tools.front import serving_http

    admin.execute((HERE / "console.sql").read_bytes())
    secret = secrets.token_urlsafe(32)
    with serving_http(cluster.dsn(user="front"), secret, cluster.folder / "front.log") as url:
        heading("The console is running. Each link holds a token; the bike shop's may also edit.")
        for shop in ("bikes", "books"):
            click.echo(f"  {shop}: {url}/#token={jwt.encode({'role': shop}, secret)}")
        with suppress(KeyboardInterrupt):
            click.echo("Press Ctrl-C to stop.")
            signal.pause()


@click.command()
@click.option("--console", is_flag=True, help="Afterwards, keep the console running.")
def main(console: bool) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # So that the cluster is removed.
    click.echo(f"Using {models.MINILM}, and a throwaway cluster in /tmp.")
    manifest = models.imported()
    with throwaway() as cluster, cluster.connect() as admin:
        admin.execute((HERE / "shops.sql").read_bytes())
        address = f"unix:{cluster.folder}/worker.sock"
        with models.serving(address, cluster.folder / "worker.log", "--manifest", manifest):
            admin.execute("SELECT pgcontext.register_reranker('minilm', %s)", [address])
            heading(f'Two shops ask "{QUESTION}" with the same query:')
            click.echo(RERANK.replace("%(question)s", "$1"))
            for shop in ("bikes", "books"):
                show_orders(cluster, shop)
            show_a_withdrawal(cluster, admin, manifest)
            if console:
                keep_console_running(cluster, admin)
            else:
                click.echo("\nTo try your own questions in a browser: make demo CONSOLE=1")


main()
