"""Is an answer still found when it is buried among other text, and at what cost?"""

import random
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import click

from pgcontext_rerank.evaluation.metrics import ndcg
from tools import models

from . import engines
from .data import Data, folder_argument

DEPTH = 10
FILLERS = 8


@click.command(help=__doc__)
@folder_argument
@click.option("--queries", "count", default=80)
@click.option("--skip", default=0, help="How many queries to pass over first.")
def main(folder: Path, count: int, skip: int) -> None:
    data, generator, manifest = Data(folder), random.Random(0), models.imported()
    first_stage = data.first_stage(100)
    quality, seconds = defaultdict(list), defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as scratch,
        engines.worker(manifest) as default,
        engines.worker(models.variant(manifest, Path(scratch), max_windows=0)) as truncating,
    ):
        for query in data.queries[skip : skip + count]:
            keys = first_stage[query.id][:DEPTH]
            unrelated = sorted(data.corpus.keys() - {*first_stage[query.id], *query.grades})
            buried = []
            for key in keys:
                parts = generator.sample(unrelated, FILLERS)
                parts.insert(generator.randint(0, FILLERS), key)
                buried.append(
                    "\n".join(map(data.text, parts)).encode()[:32768].decode(errors="ignore")
                )
            for name, engine, texts in (
                ("unburied", default, [data.text(key) for key in keys]),
                ("buried, truncated", truncating, buried),
                ("buried, windows", default, buried),
            ):
                scores, elapsed = engine.timed(query.text, texts)
                quality[name].append(ndcg(engines.ranked(keys, scores), query.grades))
                seconds[name].append(elapsed)
    for name, values in quality.items():
        cost = sum(seconds[name]) / sum(seconds["buried, truncated"])
        click.echo(
            f"{name:18} nDCG@10 {statistics.mean(values):.3f}, {cost:.2f}× the time of truncating"
        )


if __name__ == "__main__":
    main()
