import json
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from pgcontext_rerank import Search
from support import chunks
from support.clusters import SCHEMA, catalog, registrations, seeded
from support.retrievers import define, found, retrieve
from support.searches import Commands
from support.sql import (
    Raw,
    column,
    finalize,
    keys,
    one,
    order,
    prepare,
    refused,
    register,
    rerank,
    texts,
)
from tools.cluster import ROOT, Installation, installed_servers, throwaway


def fill(server, worker):
    with server.connect("seed") as admin:
        admin.execute(f"SET ROLE owner; {chunks.SCHEMA}; RESET ROLE")
        register(admin, worker.address)
        define(admin)
        admin.execute("SELECT pgcontext.certify_retriever('help')")
        return registrations(admin)


@pytest.mark.slow
def test_pg_upgrade(serve, manifest, shared_folder):
    """From the oldest server installed here to the one under test, which may be the same."""
    oldest = Installation(shared_folder / "old", next(iter(installed_servers()), None))
    with seeded(oldest) as old, throwaway(create=False) as new:
        before = fill(old, serve(manifest))
        Commands(old, "seed").init("docs", "--text", "title", "--dimensions", 4)
        old.stop()
        new.create()
        places = "-b", oldest.bin, "-B", new.installation.bin, "-d", old.data, "-D", new.data
        mmap = "-c dynamic_shared_memory_type=mmap"
        for mode in ("--check", "--no-sync"):
            new.run("pg_upgrade", mode, *places, "-U", "postgres", "-o", mmap, "-O", mmap)
        new.start()
        with new.connect("seed") as admin, new.connect("seed", "north") as north:
            assert registrations(admin) == before
            assert (order(rerank(north)), found(retrieve(north))) == ([2, 3, 1], ["2", "3"])
            assert finalize(north, prepare(north))["status"] == "reranked"
            assert len(chunks.rerank_chunks(north)) == 3
            admin.execute("UPDATE docs SET title = 'Parcels' WHERE id = 1")
            words = "SELECT strip(words)::text FROM pgcontext_docs_visible_chunks ORDER BY key0"
            assert column(north, words) == ["'parcel'", "'refund'", ""]
            assert Search("docs", ["title"]).run(north, "refunds")[0].key == "2"
            admin.execute("ALTER TABLE docs DROP body; ALTER TABLE docs ADD body text")
            with refused("55000"):
                prepare(north)


def build_a_next_version(folder, extensions):
    """A release after this one, with a new column, changed Python and a step to get there."""
    for name in ("engine", "extension", "sql"):
        shutil.copytree(ROOT / name, folder / name)
    current = version("pgcontext-rerank")
    step = "ALTER TABLE pgcontext._sources ADD note text;\n"
    for path, old, new in (
        ("extension/pgcontext_rerank.control", current, "99.0.0"),
        (
            "engine/pgcontext_engine/values.py",
            "must not be blank",
            "is blank, says the next version",
        ),
        (
            "sql/010-schema.once.sql",
            "CREATE TABLE pgcontext._filters",
            step + "CREATE TABLE pgcontext._filters",
        ),
    ):
        (folder / path).write_text((folder / path).read_text().replace(old, new))
    (folder / f"sql/upgrades/{current}--99.0.0.sql").write_text(step)
    subprocess.run([sys.executable, folder / "extension/build.py", extensions], check=True)


@pytest.mark.slow
def test_an_updated_database_equals_a_fresh_one(serve, manifest, tmp_path):
    with (
        seeded() as server,
        server.connect("seed") as admin,
        server.connect("seed", "north") as north,
    ):
        before = fill(server, serve(manifest))
        in_flight = prepare(north)
        assert order(rerank(north)) == [2, 3, 1]
        build_a_next_version(tmp_path, server.installation.extensions)
        admin.execute("ALTER EXTENSION pgcontext_rerank UPDATE")

        with refused("22023", "says the next version"):
            prepare(north, query=" ")
        assert (keys(finalize(north, in_flight)), order(rerank(north))) == (
            ["3", "2", "1"],
            [2, 3, 1],
        )
        assert registrations(admin) == before
        admin.execute("CREATE DATABASE fresh")
        with server.connect("fresh") as fresh:
            fresh.execute("CREATE EXTENSION pgcontext_rerank CASCADE")
            assert catalog(admin) == catalog(fresh)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("LATIN1", "Rückerstattung für café"), ("EUC_KR", "환불 refunds"), ("SQL_ASCII", "café 환불")],
)
def test_a_database_that_is_not_utf8(cluster, admin, serve, manifest, encoding, text):
    name = f"in_{encoding.lower()}"
    admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'")
    with cluster.connect(name) as other:
        other.execute("SET client_encoding = 'UTF8'")
        other.execute(SCHEMA + "RESET ROLE")
        other.execute("UPDATE docs SET body = %s, lang = %s WHERE id = 1", [text, text])
        register(other, serve(manifest).address)
        other.execute("SET ROLE north")
        candidates = [{"point_id": 1, "metadata": [{"key": "lang", "value": text}]}]
        envelope = prepare(other, Raw(json.dumps(candidates, ensure_ascii=False)), query=text)
        assert (texts(envelope), envelope["query"], keys(finalize(other, envelope))) == (
            [text],
            text,
            ["1"],
        )
        assert order(rerank(other, query=text))[0] == 1
        assert (
            one(
                other, "SELECT document FROM pgcontext.rerank_texts(%s, ARRAY[%s], 'r')", text, text
            )
            == text
        )
        other.execute("RESET ROLE")
        other.execute("UPDATE docs SET body = repeat(%s, 9000) WHERE id = 1", [text])
        assert rerank(other, [1], query=text)[0].truncated
        assert column(other, "SELECT usable FROM pgcontext.sources") == [True]
