"""Whether any repeated pattern makes a write or a question take time out of proportion to its length."""

import random
import time
from collections.abc import Callable

import click

from pgcontext_rerank import Search
from tools.cluster import throwaway

from .search import run_command

#: Each is special to the chunker, the analyzer or the question's parser.
PIECES = [
    *"<>/\"'=&;#-.,_:!?$+@%\\ \n\t\x01aAzZ019",
    *"\u00ad\u0301\u0323\u200b\u2019\u201c\u00df\u0130\u0141\u05b8\u0e04\u0e33\u3002\u3099\u4e2d\ufdfa\ufb01\uff21\ud658\U0001f6b2",
    *["<p>", "</p>", "<a ", 'b="', "<!--", "-->", "<script>", "</script>", "<style", "List<Table>"],
    *["&amp;", "&#233;", "-\n", "\r\n", "\n\n", "# ", ". ", "C#", ".NET", "1,000", "10.20", "aB"],
    *["fox ", "the ", "http://a.b/", "a@b.c", "QUJD" * 18],
]
GROWTH = 4
# Quadratic time would grow 16 times.
MAX_RATIO, MIN_SECONDS = 9, 0.15


def seconds(action: Callable[[str], object], text: str) -> float:
    started = time.perf_counter()
    action(text)
    return time.perf_counter() - started


@click.command(help=__doc__)
@click.option("--patterns", default=300)
@click.option("--seed", default=0)
def main(patterns: int, seed: int) -> None:
    chance, failures = random.Random(seed), []
    with throwaway() as cluster, cluster.connect() as admin:
        admin.execute("CREATE TABLE notes (id serial PRIMARY KEY, title text, body text)")
        admin.execute("INSERT INTO notes (title, body) VALUES ('Fox', 'A fox')")
        run_command(cluster.dsn(), "init", "notes", "--text", "title", "body", "--apply")
        search = Search("notes")

        def write(text: str) -> None:
            with admin.transaction(force_rollback=True):
                admin.execute("INSERT INTO notes (title, body) VALUES (%s, %s)", [text, text])

        actions: dict[str, tuple[Callable[[str], object], int]] = {
            "write": (write, 15_000),
            "question": (lambda text: search.run(admin, text), 4_000),
        }
        slowest = dict.fromkeys(actions, 0.0)
        for _ in range(patterns):
            start, unit = ("".join(chance.choices(PIECES, k=chance.randint(k, 3))) for k in (0, 1))
            for name, (action, size) in actions.items():
                # Both end with a whole unit, since a text that ends within a tag takes a slower path.
                small, large = (
                    start + unit * ((size * n - len(start)) // len(unit)) for n in (1, GROWTH)
                )
                slowest[name] = max(slowest[name], longer := seconds(action, large))
                # A pause of the machine's could also make it slow, so it gets a second try.
                limit = max(MAX_RATIO * seconds(action, small), MIN_SECONDS)
                if longer > limit and seconds(action, large) > limit:
                    failures.append(f"A {name} of {start!a} and then {unit!a}: {longer:.2f} s")
    for name, (_, size) in actions.items():
        click.echo(
            f"The slowest {name} of {size * GROWTH:,} characters took {slowest[name]:.2f} s."
        )
    if failures:
        raise click.ClickException("\n".join(failures))


if __name__ == "__main__":
    main()
