"""The manual's examples, as a reader would run them, with the real model."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pgcontext_worker.cli import serve as serve_command
from support.sql import call, column, one
from tools.cluster import ROOT, throwaway

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These install things, start servers or need a GPU. Other tests do as they do.
NOT_RUN = (
    "make ",
    "apt-get ",
    "useradd ",
    " serve ",
    "--device cuda",
    "import cross-encoder/ms-marco-MiniLM",
)


def blocks(page):
    path = ROOT / page if page == "README.md" else ROOT / "docs" / page
    return re.findall(r"^```(sql|sh|python)\n(.*?)^```", path.read_text(), re.DOTALL | re.MULTILINE)


class Reader:
    def __init__(self, server, folder, places):
        self.connection = server.connect()
        self.has_pgvector = (server.installation.extensions / "vector.control").exists()
        self.folder, self.places, self.names = folder, places, {}
        self.results, self.output = [], ""

    def follow(self, page):
        self.results, self.output = [], ""
        for language, code in blocks(page):
            for written, real in self.places.items():
                code = code.replace(written, str(real))
            if language == "python":
                exec(code, self.names)
            elif language == "sh" and not any(each in code for each in NOT_RUN):
                self.output += subprocess.check_output(
                    ["bash", "-eo", "pipefail", "-c", code], cwd=self.folder, text=True
                )
            elif language == "sql" and (self.has_pgvector or "nearest(" not in code):
                cursor = self.connection.execute(code)
                self.results += [cursor.fetchall() for _ in cursor.results() if cursor.description]
        return self


@pytest.fixture
def reader(serve, minilm, tmp_path, monkeypatch):
    """Someone who has followed the README."""
    with throwaway() as server:
        monkeypatch.setenv("PGHOST", str(server.folder))
        monkeypatch.setenv("PGUSER", "postgres")
        monkeypatch.setenv(
            "PATH", f"{Path(sys.executable).parent}:{server.installation.bin}:{os.environ['PATH']}"
        )
        places = {
            "unix:/run/pgcontext/worker.sock": serve(minilm).address,
            "/opt/pgcontext/models/minilm/manifest.json": minilm,
        }
        someone = Reader(server, tmp_path, places)
        with someone.connection:
            yield someone.follow("README.md")


def test_readme_and_the_pages_that_build_on_it(reader):
    assert reader.results[-1][0] == (1, "Your money is refunded within five working days.")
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
        "tei",
        "tiny",
    ]
    assert reader.follow("operations.md").results[-1] == [("body", ["answer"], True)]


def test_recipes(reader):
    searches = reader.follow("recipes.md").results[3:]
    assert len(searches) == (3 if reader.has_pgvector else 1)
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
    assert (
        one(connection, "SHOW hnsw.ef_search"),
        one(connection, "SHOW hnsw.iterative_scan"),
    ) == ("40", "off")
    assert len(call(connection, "retrieve", retriever="dense", args={"v": [1, 2, 3]})["rows"]) == 3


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
