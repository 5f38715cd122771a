"""The manual's examples, as a reader would run them, with the real model."""

import json
import re
import shlex

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from pgcontext_rerank import processes
from pgcontext_worker.cli import serve as serve_command
from support.manual import reading
from support.sql import call, column, one
from tools.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def reader(serve, minilm, mini, tmp_path, monkeypatch):
    places = {
        "unix:/run/pgcontext/worker.sock": serve(minilm, "--manifest", mini).address,
        "/opt/pgcontext/models/minilm/manifest.json": minilm,
    }
    (tmp_path / "minilm").symlink_to(minilm.parent)
    with reading(ROOT, tmp_path, places, monkeypatch) as someone:
        yield someone
    processes.shared.stop()


def test_readme_and_the_pages_that_build_on_it(reader):
    assert reader.results[-1][0] == (1, "Your money is refunded within five working days.")
    assert len(re.findall(r"^ *1 +2 .* is refunded", reader.output, re.MULTILINE)) == 2
    assert "ok    reranker minilm" in reader.follow("install.md").output
    assert reader.follow("python.md").names["result"].keys == ["2", "1"]
    *_, listed, ((answer,),) = reader.follow("retrievers.md").results
    assert (
        listed == [("help", "CERTIFIED")]
        and answer["rerank"]["applied"]
        and answer["rows"][0]["key"] == "2"
    )
    assert (
        "nDCG@10" in reader.follow("evaluation.md").output
        and (reader.folder / "report.html").exists()
    )
    for page in ("server.md", "models.md", "providers.md"):
        reader.follow(page)
    assert sorted(path.parent.name for path in reader.folder.glob("models/*/manifest.json")) == [
        "cohere",
        "gateway",
        "openai",
        "tei",
        "tiny",
    ]
    assert reader.follow("operations.md").results[-1] == [("text", ["answer"], True)]


def test_without_the_extension(reader):
    reader.connection.execute(
        "DROP EXTENSION plpython3u CASCADE; UPDATE faq SET search_vector = NULL"
    )
    output = reader.follow("without-extension.md").output
    assert len(re.findall(r"^ *1 +2 .* is refunded", output, re.MULTILINE)) == 2
    assert "Embedded 2 rows" in output and "ok    retriever newest" in output


def test_langchains_own_table(reader):
    if not reader.has_pgvector:
        pytest.skip("pgvector is not installed; `make test-17` has it")
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_postgres import PGVector

    names, embeddings = reader.follow("python.md").names, DeterministicFakeEmbedding(size=8)
    engine = sqlalchemy.create_engine("postgresql+psycopg://", poolclass=sqlalchemy.NullPool)
    for name in ("help", "other"):
        texts = ["Parcels ship soon.", "Refunds take five days."]
        PGVector(embeddings, connection=engine, collection_name=name).add_texts(
            texts, ids=[f"{name} 1", f"{name} 2"]
        )
    own = one(reader.connection, "SELECT uuid FROM langchain_pg_collection WHERE name = 'help'")
    retriever = names["retriever_for"](reader.connection, embeddings, own)
    found = retriever.invoke("how long do refunds take?", identity=names["Identity"]())
    assert [each.id for each in found] == ["help 2", "help 1"]


def test_search(reader):
    *_, by_meaning, by_words, ((fetched,),) = reader.follow("search.md").results
    assert by_meaning[0] == (
        1,
        "1",
        {"title": "Refunds"},
        "Refunds\nRefunds are paid within five days.",
    )
    assert (by_words, fetched["text"]) == ([("2",), ("1",)], "Refunds are paid")
    assert "five days" in reader.output and "month" not in reader.output


def test_recipes(reader):
    searches = reader.follow("recipes.md").results[3:]
    assert len(searches) == (4 if reader.has_pgvector else 2)
    for rows in searches:
        assert [row[1] for row in rows] == [
            "Refunds are paid within five days.",
            "Parcels normally arrive quickly.",
        ]
    assert [row["source_key"] for row in json.loads(reader.output)["results"]] == ["2", "1"]


def test_pgvector_recipe_fills_its_limit_and_works_in_a_retriever(reader):
    if not reader.has_pgvector:
        pytest.skip("pgvector is not installed; `make test-17` has it")
    connection = reader.follow("recipes.md").connection
    branch = {"name": "dense", "sql": "SELECT id FROM articles ORDER BY embedding <=> ${v} LIMIT 3"}
    definition = {
        "collection": "articles",
        "source": "text",
        "params": [{"name": "v", "type": "VECTOR"}],
        "branches": [branch],
    }
    call(connection, "register_retriever", retriever="dense", definition=definition)
    connection.execute(
        """SELECT setseed(0); INSERT INTO articles (tenant, body, embedding)
        SELECT (ARRAY['acme', 'globex'])[mod(n, 2) + 1], 'x', ARRAY[random(), random(), random()]
        FROM generate_series(1, 4000) n;
        ANALYZE articles; SET ROLE searcher; SET app.tenant = 'acme'; SET enable_sort = off"""
    )
    assert (
        len(
            column(connection, "SELECT id FROM articles ORDER BY embedding <=> '[1,2,3]' LIMIT 100")
        )
        < 41
    )
    assert len(one(connection, "SELECT nearest('[1,2,3]', 100)")) == 100
    assert one(connection, "SELECT pgcontext.fuse_keys(nearest(NULL, 100), '{}')") == []
    assert (
        one(connection, "SHOW hnsw.ef_search"),
        one(connection, "SHOW hnsw.iterative_scan"),
    ) == ("40", "off")
    assert len(call(connection, "retrieve", retriever="dense", args={"v": [1, 2, 3]})["rows"]) == 3


def test_alembic_leaves_the_extensions_tables_alone(reader):
    include_name = reader.follow("operations.md").names["include_name"]

    def dropped(**options):
        with sqlalchemy.create_engine(
            "postgresql+psycopg://", poolclass=sqlalchemy.NullPool
        ).connect() as connection:
            context = MigrationContext.configure(
                connection, opts={"include_schemas": True} | options
            )
            changes = compare_metadata(context, sqlalchemy.MetaData())
        return {change[1].name for change in changes if change[0] == "remove_table"}

    assert dropped() > {"faq", "_collections"}
    assert dropped(include_name=include_name) == {"faq"}


def test_serve_lines_have_real_options():
    for path in ("docs/install.md", "deploy/pgcontext-worker.service"):
        (arguments,) = re.findall(
            r"pgcontext-worker serve (.*)", (ROOT / path).read_text().replace("\\\n", "")
        )
        assert serve_command.make_context("serve", shlex.split(arguments)).params["socket_group"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


def test_every_public_object_is_in_the_manual(admin):
    manual = "".join(page.read_text() for page in PAGES)
    names = column(
        admin,
        """SELECT proname FROM pg_proc WHERE pronamespace = 'pgcontext'::regnamespace
        UNION SELECT relname FROM pg_class WHERE relnamespace = 'pgcontext'::regnamespace""",
    )
    assert [
        name for name in names if name[0] != "_" and not re.search(rf"\b{name}[(`]", manual)
    ] == []
