from click.testing import CliRunner

from pgcontext_rerank.cli import main
from support.retrievers import branch, define
from tools.cluster import throwaway


def doctor(dsn):
    done = CliRunner().invoke(main, ["doctor", "--dsn", dsn])
    assert done.exit_code == ("FAIL" in done.output)
    return done.output


def test_registrations_and_rerankers(cluster, database, worker, admin):
    dsn = cluster.dsn(database, "stranger")
    healthy = doctor(dsn)
    assert "FAIL" not in healthy and f"ok    reranker r at {worker.address}" in healthy
    admin.execute(
        "ALTER TABLE docs RENAME lang TO language; SELECT pgcontext.set_reranker_enabled('r', false)"
    )
    worker.process.kill()
    worker.process.wait()
    report = doctor(dsn)
    assert report.count("FAIL") == 3
    for advice in (
        "refresh_collection('docs')",
        "set_reranker_enabled('r', true)",
        "pgcontext-worker serve",
    ):
        assert advice in report


def test_each_missing_piece_of_an_installation():
    with throwaway() as cluster:
        extensions = cluster.installation.extensions
        assert "CREATE EXTENSION pgcontext_rerank CASCADE" in doctor(cluster.dsn())
        (extensions / "pgcontext_rerank.control").unlink()
        assert "pgcontext-rerank install" in doctor(cluster.dsn())
        (extensions / "plpython3u.control").unlink()
        assert "postgresql-plpython3-1" in doctor(cluster.dsn())


def test_a_branch_whose_column_was_renamed(cluster, database, admin):
    define(admin, rerank=None, branches=[branch("SELECT id FROM docs ORDER BY title")], columns=[])
    admin.execute("ALTER TABLE docs RENAME title TO heading")
    assert 'FAIL  retriever help: branch "only"' in doctor(cluster.dsn(database, "stranger"))


def test_an_extension_that_waits_for_its_update(cluster, database, admin):
    admin.execute("UPDATE pg_extension SET extversion = '0.1.0' WHERE extname = 'pgcontext_rerank'")
    report = doctor(cluster.dsn(database))
    assert "0.1.0: it has not been updated" in report and "ALTER EXTENSION" in report
