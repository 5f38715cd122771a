"""`eval` on chunks under a three-column key, partitioned by tenant and read through a view, in a
database that was upgraded from 0.1.0. Every chunk of a relevant abstract counts as relevant."""

import csv
import json
import re
import subprocess
from pathlib import Path

import click

from tools import models, releases
from tools.cluster import throwaway
from tools.front import COMMAND

from .data import Data, folder_argument

SENTENCES_IN_A_CHUNK = 3
TABLES = """
    CREATE TABLE documents (tenant text, id bigint, title text, PRIMARY KEY (tenant, id));
    CREATE TABLE chunks (
        tenant text, document bigint, chunk int, body text,
        words tsvector GENERATED ALWAYS AS (to_tsvector('english', body)) STORED,
        PRIMARY KEY (tenant, document, chunk)) PARTITION BY LIST (tenant);
    CREATE TABLE readers_chunks PARTITION OF chunks FOR VALUES IN ('reader');
    CREATE TABLE other_chunks PARTITION OF chunks DEFAULT"""
# Another tenant has a copy of every row, which would spoil the figures if it ever came back.
POLICIES = """
    INSERT INTO documents SELECT 'other', id, title FROM documents;
    INSERT INTO chunks SELECT 'other', document, chunk, body FROM chunks;
    ANALYZE;
    ALTER TABLE documents ENABLE ROW LEVEL SECURITY;
    ALTER TABLE chunks ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON documents USING (tenant = current_user);
    CREATE POLICY own ON chunks USING (tenant = current_user);
    CREATE VIEW passages WITH (security_invoker) AS
    SELECT c.tenant, document, chunk, title, body
    FROM chunks c JOIN documents d ON (d.tenant, d.id) = (c.tenant, document);
    GRANT SELECT ON documents, chunks, passages TO reader;
    SELECT pgcontext.create_collection('passages', 'passages', ARRAY['tenant', 'document', 'chunk']);
    SELECT pgcontext.register_semantic_rerank_source('passages', 'text', ARRAY['title', 'body'])"""
RETRIEVER = {
    "collection": "passages",
    "source": "text",
    "params": [{"name": "q", "type": "STRING", "required": True}],
    "query_param": "q",
    "branches": [
        {
            "name": "keyword",
            "sql": """SELECT tenant, document, chunk, ts_rank(words, question, 1)
                FROM chunks, pgcontext.any_words('english', ${q}) question
                WHERE words @@ question ORDER BY 4 DESC, 2, 3 LIMIT 50""",
        }
    ],
    "rerank": {"reranker": "minilm", "max_candidates": 20},
}


def split(text: str) -> list[str]:
    sentences = re.split(r"(?<=\.)\s+(?=[A-Z])", text)
    starts = range(0, len(sentences), SENTENCES_IN_A_CHUNK)
    return [" ".join(sentences[start : start + SENTENCES_IN_A_CHUNK]) for start in starts]


def write_judgments(path: Path, data: Data, chunks: dict[str, list[str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["query_id", "query", "key", "relevance"])
        for query in data.queries:
            for document, grade in query.grades.items():
                for chunk in range(len(chunks[document])):
                    key = json.dumps(["reader", int(document), chunk])
                    writer.writerow([query.id, query.text, key, grade])


@click.command(help=__doc__)
@folder_argument
def main(folder: Path) -> None:
    data = Data(folder)
    chunks = {key: split(text) for key, (_, text) in data.corpus.items()}
    with throwaway() as cluster, cluster.connect() as admin:
        address, judgments = f"unix:{cluster.folder}/worker", cluster.folder / "judgments.csv"
        write_judgments(judgments, data, chunks)
        releases.offer("0.1.0", cluster.installation)
        admin.execute(
            "CREATE EXTENSION pgcontext_rerank VERSION '0.1.0' CASCADE; CREATE ROLE reader"
        )
        admin.execute(TABLES)
        with admin.cursor().copy("COPY documents FROM STDIN") as copy:
            for key, (title, _) in data.corpus.items():
                copy.write_row(("reader", key, title))
        with admin.cursor().copy("COPY chunks FROM STDIN") as copy:
            for key, texts in chunks.items():
                for number, text in enumerate(texts):
                    copy.write_row(("reader", key, number, text))
        with models.serving(address, cluster.folder / "log", "--manifest", models.imported()):
            admin.execute("SELECT pgcontext.register_reranker('minilm', %s)", [address])
            admin.execute("ALTER EXTENSION pgcontext_rerank UPDATE")
            admin.execute(POLICIES)
            admin.execute(
                "SELECT pgcontext.register_retriever('papers', %s)", [json.dumps(RETRIEVER)]
            )
            click.echo(f"{sum(map(len, chunks.values()))} chunks of {len(chunks)} abstracts")
            place = "--role", "reader", "--dsn", cluster.dsn()
            subprocess.run([COMMAND, "eval", "papers", judgments, *place], check=True)


if __name__ == "__main__":
    main()
