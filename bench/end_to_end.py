"""Full-text search, prepare, the worker and finalize, as a role that a policy binds."""

import statistics
from pathlib import Path

import click
from rich.progress import track

from pgcontext_rerank.evaluation.metrics import ndcg
from tools import models
from tools.cluster import throwaway

from . import engines
from .data import Data, folder_argument

SEARCH = """
    SELECT id::text FROM papers, pgcontext.any_words('english', %s) question
    WHERE words @@ question ORDER BY ts_rank(words, question, 1) DESC, id LIMIT 20"""
PREPARE = """
    SELECT pgcontext.prepare_semantic_rerank('papers', 'text', %s, to_jsonb(%s::text[]), %s, 1, 60000)::text"""


@click.command(help=__doc__)
@folder_argument
def main(folder: Path) -> None:
    data, before, after = Data(folder), [], []
    with throwaway() as cluster, engines.worker(models.imported()) as worker:
        with cluster.connect() as admin:
            data.create_table(admin)
        with cluster.connect(user="reader") as reader:
            for query in track(data.queries, "Reranking", transient=True):
                keys = [key for (key,) in reader.execute(SEARCH, [query.text])]
                ((envelope,),) = reader.execute(PREPARE, [query.text, keys, models.MINILM])
                line = worker.exchange(envelope.encode()).decode()
                ((result,),) = reader.execute("SELECT pgcontext.finalize_worker_line(%s)", [line])
                before.append(ndcg(keys, query.grades))
                after.append(ndcg([row["source_key"] for row in result["results"]], query.grades))
    click.echo(
        f"{len(after)} queries: nDCG@10 {statistics.mean(before):.3f} before, {statistics.mean(after):.3f} after"
    )


if __name__ == "__main__":
    main()
