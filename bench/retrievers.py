"""`eval` on a full-text retriever, and on a hybrid one where pgvector is installed."""

import json
import subprocess
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnxruntime
import psycopg
from huggingface_hub import hf_hub_download
from rich.progress import track
from tokenizers import Tokenizer

from tools import models
from tools.cluster import throwaway
from tools.front import COMMAND

from .data import Data, folder_argument

EMBEDDER = "Xenova/all-MiniLM-L6-v2"
QUESTION = {"name": "q", "type": "STRING", "required": True}
KEYWORD = {
    "name": "keyword",
    "sql": """SELECT id, ts_rank(words, question, 1) FROM papers, pgcontext.any_words('english', ${q}) question
              WHERE words @@ question ORDER BY 2 DESC, id LIMIT 50""",
}
DENSE = {
    "name": "dense",
    "sql": "SELECT id, 1 - (embedding <=> ${v}) FROM papers ORDER BY embedding <=> ${v} LIMIT 50",
}
FULL_TEXT = {
    "collection": "papers",
    "source": "text",
    "params": [QUESTION],
    "query_param": "q",
    "branches": [KEYWORD],
    "rerank": {"reranker": "minilm", "max_candidates": 20, "timeout_millis": 60000},
}
HYBRID = FULL_TEXT | {
    "params": [QUESTION, {"name": "v", "type": "VECTOR", "required": True}],
    "branches": [KEYWORD, DENSE],
}


def embed(texts: list[str]) -> list[list[float]]:
    """The mean of the token vectors, over the model's usual 256 tokens."""
    tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDER, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    session = onnxruntime.InferenceSession(hf_hub_download(EMBEDDER, "onnx/model.onnx"))
    vectors = []
    for text in track(texts, "Embedding", transient=True):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        vectors.append(session.run(None, inputs)[0][0].mean(axis=0).tolist())
    return vectors


def add_embeddings(admin: psycopg.Connection[Any], data: Data, query_args: Path) -> None:
    admin.execute("CREATE EXTENSION vector; ALTER TABLE papers ADD embedding vector(384)")
    rows = zip(map(str, embed([data.text(key) for key in data.corpus])), data.corpus, strict=True)
    admin.cursor().executemany(
        "UPDATE papers SET embedding = %s WHERE id IN (%s, -%s::bigint)",
        [(v, key, key) for v, key in rows],
    )
    admin.execute("VACUUM ANALYZE papers")
    vectors = zip(data.queries, embed([query.text for query in data.queries]), strict=True)
    query_args.write_text("\n".join(json.dumps({"_id": query.id, "v": v}) for query, v in vectors))


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@folder_argument
@click.option("--hybrid", is_flag=True, help="Fuse full-text search with exact vector search.")
@click.argument("eval_options", nargs=-1)
def main(folder: Path, hybrid: bool, eval_options: tuple[str, ...]) -> None:
    data = Data(folder)
    with throwaway() as cluster, cluster.connect() as admin:
        data.create_table(admin)
        command = [
            COMMAND,
            "eval",
            "papers",
            str(folder),
            "--role",
            "reader",
            "--dsn",
            cluster.dsn(),
        ]
        if hybrid:
            add_embeddings(admin, data, cluster.folder / "vectors.jsonl")
            command += ["--query-args", str(cluster.folder / "vectors.jsonl")]
        address = f"unix:{cluster.folder}/worker"
        with models.serving(
            address, cluster.folder / "worker.log", "--manifest", models.imported()
        ):
            admin.execute("SELECT pgcontext.register_reranker('minilm', %s)", [address])
            admin.execute(
                "SELECT pgcontext.register_retriever('papers', %s)",
                [json.dumps(HYBRID if hybrid else FULL_TEXT)],
            )
            subprocess.run([*command, *eval_options], check=True)


if __name__ == "__main__":
    main()
