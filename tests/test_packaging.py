"""The project as users get it: a wheel, a git URL, PGXS and PGXN."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest

from support.sql import column, keys, refused
from tools.cluster import ROOT, default_pg_config, throwaway

FILES = [
    "pgcontext_rerank--0.1.0--0.3.0.sql",
    "pgcontext_rerank--0.2.0--0.3.0.sql",
    "pgcontext_rerank--0.3.0.sql",
    "pgcontext_rerank.control",
]
PIPELINE = """set -o pipefail
psql -XqAt -c "SELECT pgcontext.prepare_semantic_rerank('faq', 'body', 'refunds', '[1, 2]', 'fixture', 7, 60000)" \
  | pgcontext-worker score --manifest "$1" | pgcontext-rerank finalize"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree."""
    copy = tmp_path_factory.mktemp("checkout") / "project"
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "models", "__pycache__")
    )
    for arguments in (
        "init -q",
        "add .",
        "-c user.name=test -c user.email=test@localhost commit -qm all",
    ):
        run("git", *arguments.split(), cwd=copy)
    return copy


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_runs_the_pipeline(checkout, tmp_path, manifest, origin):
    requirement = f"git+file://{checkout}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, checkout)
        (requirement,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, requirement)

    with throwaway() as cluster:
        installation = cluster.installation
        for name in FILES:
            (installation.extensions / name).unlink()
        path = f"{site}/bin:{installation.bin}:{os.defpath}"
        outside = {
            "cwd": tmp_path,
            "env": {
                "PATH": path,
                "PYTHONPATH": site,
                "PGHOST": cluster.folder,
                "PGUSER": "postgres",
            },
        }
        assert str(installation.extensions) in run("pgcontext-rerank", "install", **outside)
        with cluster.connect() as admin:
            admin.execute(
                """CREATE EXTENSION pgcontext_rerank CASCADE; CREATE TABLE faq (id int PRIMARY KEY, body text);
                INSERT INTO faq VALUES (1, 'Öffnungszeiten'), (2, 'refunds');
                SELECT pgcontext.create_collection('faq', 'faq');
                SELECT pgcontext.register_semantic_rerank_source('faq', 'body', 'body')"""
            )
        assert keys(json.loads(run("bash", "-c", PIPELINE, "-", manifest, **outside))) == ["2", "1"]


def test_make_install(checkout, tmp_path):
    run("make", "install", f"DESTDIR={tmp_path}", f"PG_CONFIG={default_pg_config()}", cwd=checkout)
    assert sorted(path.name for path in tmp_path.rglob("pgcontext*")) == FILES


def test_makefile_works_before_pg_config_exists(checkout):
    assert "setup.sh" in run("make", "--dry-run", "demo", "PG_CONFIG=/nonexistent", cwd=checkout)


def test_meta_json():
    meta = json.loads((ROOT / "META.json").read_text())
    provided = meta["provides"]["pgcontext_rerank"]
    assert meta["version"] == provided["version"] == version("pgcontext-rerank")
    assert (ROOT / provided["file"]).exists()
    assert meta.keys() >= {"name", "abstract", "maintainer", "license", "meta-spec"}


def test_every_object_has_a_comment(admin):
    comments = dict(
        admin.execute(
            """SELECT o.identity, obj_description(objid, classid::regclass::name)
            FROM pg_depend, pg_identify_object(classid, objid, 0) o
            WHERE deptype = 'e' AND o.schema = 'pgcontext' AND o.type <> 'type'"""
        )
    )
    assert "pgcontext.sources" in comments
    assert [name for name, comment in comments.items() if not comment] == []


def test_drop_extension_leaves_nothing(admin):
    admin.execute("DROP EXTENSION pgcontext_rerank")
    assert column(admin, "SELECT nspname FROM pg_namespace WHERE nspname = 'pgcontext'") == []
    admin.execute("DROP TABLE docs; CREATE EXTENSION pgcontext_rerank")
    assert column(admin, "SELECT collection FROM pgcontext.collections") == []


@pytest.mark.parametrize(
    "trap",
    [
        "AUTHORIZATION owner",
        "; GRANT CREATE ON SCHEMA pgcontext TO PUBLIC",
        "; CREATE FUNCTION pgcontext._text(date) RETURNS text RETURN ''; ALTER FUNCTION pgcontext._text OWNER TO owner",
    ],
)
def test_a_schema_that_others_control_is_refused(admin, trap):
    admin.execute(f"DROP EXTENSION pgcontext_rerank; CREATE SCHEMA pgcontext {trap}")
    with refused("42501", "superuser"):
        admin.execute("CREATE EXTENSION pgcontext_rerank")
