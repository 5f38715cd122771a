"""The worker that `Search` starts for itself when its model is a manifest."""

import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from pgcontext_rerank import Search
from pgcontext_rerank.backends.standalone import config_file
from pgcontext_rerank.database.session import ClientSession
from pgcontext_rerank.worker import shared_workers
from support import configs
from support.sql import SENTINEL
from support.worker import wait_until


def test_a_manifest_starts_one_private_worker(manifest, north, monkeypatch):
    def workers():
        return [
            each
            for each in psutil.Process().children()
            if f"--manifest={manifest}" in each.cmdline()
        ]

    monkeypatch.setenv("PGPASSWORD", SENTINEL)
    searches = [
        Search("notes", ["body"], reranker=each) for each in (manifest, str(manifest.parent))
    ]
    assert workers() == []
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda each: each.run(north, "refunds").status, searches * 2)) == {
            "reranked"
        }
    (first,) = workers()
    assert SENTINEL not in first.environ().values()
    first.kill()
    wait_until(lambda: first.status() == psutil.STATUS_ZOMBIE and first.num_threads() == 1)
    assert searches[0].run(north, "refunds").status == "reranked"


def test_a_worker_that_is_slow_to_start_holds_up_no_other(manifest, north, connect, tmp_path):
    slow = shutil.copytree(manifest.parent, tmp_path / "model") / manifest.name
    quick, waiting = (Search("notes", ["body"], reranker=each) for each in (manifest, slow))
    shared_workers.start([slow])
    (child,) = [each for each in psutil.Process().children() if str(slow) in str(each.cmdline())]
    child.suspend()
    with ThreadPoolExecutor(2) as threads:
        try:
            late = threads.submit(waiting.run, connect("north"), "refunds")
            time.sleep(0.5)  # By then it is waiting for its worker.
            assert threads.submit(quick.run, north, "refunds").result(30).status == "reranked"
        finally:
            child.resume()
    assert late.result().status == "reranked"


def test_a_fork_leaves_its_parents_worker_alone(manifest, cluster, database):
    code = """
import os, sys, psycopg, pgcontext_rerank
search = pgcontext_rerank.Search("notes", ["body"], reranker=sys.argv[1])
def run():
    with psycopg.connect(sys.argv[2]) as connection:
        print(search.run(connection, "refunds").status, flush=True)
run()
if os.fork():
    os.wait()
run()
"""
    command = [sys.executable, "-c", code, manifest, cluster.dsn(database, "north")]
    assert subprocess.check_output(command, text=True).split() == ["reranked"] * 3


def test_a_private_worker_that_cannot_restart_is_a_worker_that_is_down(manifest, north, tmp_path):
    own = shutil.copytree(manifest.parent, tmp_path / "model") / manifest.name
    search = Search("notes", ["body"], reranker=own)
    assert search.run(north, "refunds").status == "reranked"
    own.write_text("{}")
    (child,) = [each for each in psutil.Process().children() if str(own) in str(each.cmdline())]
    child.kill()
    wait_until(lambda: child.status() == psutil.STATUS_ZOMBIE)
    for _ in range(2):
        assert search.run(north, "refunds").degraded_reason == "unavailable"


def test_a_worker_that_cannot_start_does_not_fail_the_listing(north, tmp_path):
    (broken := tmp_path / "manifest.json").write_text("{}")
    table = {"source_table": "notes", "text_columns": ["body"]}
    searches = {"broken": table | {"reranker": str(broken)}, "plain": table}
    backend = config_file.load(configs.write(tmp_path / "searches.toml", searches=searches))
    listed = json.loads(backend.list_page(ClientSession.on(north), None, 0, 10))["retrievers"]
    assert [each["usable"] for each in listed] == [False, True]
