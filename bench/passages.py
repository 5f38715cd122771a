"""How often the passages hold the answer, in long documents, as a role that a policy binds.

The folder is COVID-QA in BEIR's layout, with each answer's place in spans.tsv. A question is answered
if the middle of its answer lies within the first 2,000 characters of the passages, in rank order.
"""

import csv
import json
import statistics
import time
from pathlib import Path

import click

from .data import Data, folder_argument
from .search import embed, searches

BUDGET_CHARS = 2000
SEARCH = "SELECT key, passage_start, length(passage) FROM pgcontext.search('s3', %s)"


def is_answered(passages: list[tuple[str, int, int]], key: str, middle: int) -> bool:
    left = BUDGET_CHARS
    for found, start, length in passages:
        if found == key and start <= middle < start + min(length, left):
            return True
        left = max(left - length, 0)
    return False


@click.command(help=__doc__)
@folder_argument
@click.option("--queries", "count", default=150, help="How many of the first questions.")
def main(folder: Path, count: int) -> None:
    data = Data(folder)
    with (folder / "spans.tsv").open(encoding="utf-8") as lines:
        spans = {row["query-id"]: row for row in csv.DictReader(lines, delimiter="\t")}
    with (
        searches(data) as cluster,
        cluster.connect() as admin,
        cluster.connect(user="reader") as reader,
    ):
        embed(cluster)
        for per_row in (1, 10):
            admin.execute(
                "SELECT pgcontext.alter_search('s3', %s)",
                [json.dumps({"passages_per_row": per_row})],
            )
            answered, millis = [], []
            for query in sorted(data.queries, key=lambda each: int(each.id))[:count]:
                span, started = spans[query.id], time.perf_counter()
                passages = reader.execute(SEARCH, [query.text]).fetchall()
                millis.append((time.perf_counter() - started) * 1000)
                title, _ = data.corpus[span["corpus-id"]]
                middle = len(title) + 1 + (int(span["start"]) + int(span["end"])) // 2
                answered.append(is_answered(passages, span["corpus-id"], middle))
            click.echo(
                f"passages_per_row {per_row}: {statistics.fmean(answered):.3f} of {len(answered)} answered, "
                f"median {statistics.median(millis):.0f} ms"
            )


if __name__ == "__main__":
    main()
