"""The command `embed`, against sentence-transformers at its defaults on the same chunks."""

import time
from itertools import islice
from pathlib import Path

import click
import numpy as np
from sentence_transformers import SentenceTransformer

from tools import models

from .data import Data, folder_argument
from .search import embed, searches

CHUNKS = """
    SELECT content, vector::real[] FROM papers, unnest(pgcontext_papers.split(title, title || chr(10) || body))
    JOIN pgcontext_papers.vectors ON digest = pgcontext_papers.digest(content) WHERE key0 = id"""


@click.command(help=__doc__)
@folder_argument
@click.option("--rows", default=1000, help="How many of the corpus's first rows.")
def main(folder: Path, rows: int) -> None:
    data = Data(folder)
    data.corpus = dict(islice(data.corpus.items(), rows))
    with searches(data) as cluster, cluster.connect() as admin:
        started = time.perf_counter()
        embed(cluster)
        ours = time.perf_counter() - started
        texts, stored = zip(*admin.execute(CHUNKS), strict=True)
    peer = SentenceTransformer(models.EMBEDDER)
    started = time.perf_counter()
    vectors = peer.encode(list(texts))
    theirs = time.perf_counter() - started
    cosines = sorted((np.array(stored) * vectors).sum(axis=1) / np.linalg.norm(stored, axis=1))
    click.echo(
        f"{len(texts)} chunks: embed {ours:.1f} s, sentence-transformers {theirs:.1f} s,"
        f" {theirs / ours:.2f} times as long. The least cosines are {cosines[0]:.4f} and {cosines[1]:.4f}."
    )


if __name__ == "__main__":
    main()
