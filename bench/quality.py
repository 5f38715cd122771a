"""How far int8 ranks from float32, both through the worker at its default settings."""

import statistics
from pathlib import Path

import click

from pgcontext_rerank.evaluation.metrics import ndcg
from tools import models

from . import engines
from .data import WORKLOADS, Data, folder_argument


@click.command(help=__doc__)
@folder_argument
@click.option("--queries", "count", default=25)
@click.option("--model", default=models.MINILM)
@click.option("--whole", is_flag=True, help="Leave out the workload of short texts.")
def main(folder: Path, count: int, model: str, whole: bool) -> None:
    data = Data(folder)
    with (
        engines.worker(models.imported(model)) as default,
        engines.worker(models.imported(model, "--precision", "float32")) as exact,
    ):
        for workload, chars in WORKLOADS.items():
            if whole and chars:
                continue
            rows = []
            for query, keys, texts in data.workload(chars, count):
                both = default.score(query.text, texts), exact.score(query.text, texts)
                qualities = (ndcg(engines.ranked(keys, scores), query.grades) for scores in both)
                rows.append((engines.shared_top_ten(*both), *qualities))
            shared, in_int8, in_float32 = map(statistics.mean, zip(*rows, strict=True))
            click.echo(
                f"{workload}: top 10 shared {shared:.1%}; nDCG@10 {in_int8:.4f} in int8, {in_float32:.4f} in float32"
            )


if __name__ == "__main__":
    main()
