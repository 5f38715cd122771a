"""The command `embed`, against sentence-transformers at its defaults on the same texts."""

import time
from itertools import islice
from pathlib import Path

import click
import numpy as np
from sentence_transformers import SentenceTransformer

from tools import models

from .data import Data, folder_argument
from .search import embed, searches


@click.command(help=__doc__)
@folder_argument
@click.option("--rows", default=2000, help="How many of the corpus's first rows.")
def main(folder: Path, rows: int) -> None:
    data = Data(folder)
    data.corpus = dict(islice(data.corpus.items(), rows))
    with searches(data) as cluster, cluster.connect() as admin:
        started = time.perf_counter()
        embed(cluster)
        ours = time.perf_counter() - started
        stored = dict(admin.execute("SELECT id, search_vector::real[] FROM papers").fetchall())
    peer = SentenceTransformer(models.EMBEDDER)
    started = time.perf_counter()
    vectors = peer.encode([data.text(key) for key in data.corpus])
    theirs = time.perf_counter() - started
    cosines = sorted((np.array([stored[key] for key in data.corpus]) * vectors).sum(axis=1))
    click.echo(
        f"{len(data.corpus)} rows: embed {ours:.1f} s, sentence-transformers {theirs:.1f} s,"
        f" {theirs / ours:.2f} times as long. The least cosines are {cosines[0]:.4f} and {cosines[1]:.4f}."
    )


if __name__ == "__main__":
    main()
