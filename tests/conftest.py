import itertools
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from pytest_postgresql.janitor import DatabaseJanitor

from tools import models
from tools.cluster import throwaway

pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROLES = """
    CREATE ROLE owner LOGIN; CREATE ROLE stranger LOGIN; CREATE ROLE readers;
    CREATE ROLE north LOGIN IN ROLE readers; CREATE ROLE south LOGIN IN ROLE readers;
    CREATE ROLE nowhere LOGIN IN ROLE readers;
    CREATE ROLE app LOGIN NOINHERIT IN ROLE north, south, nowhere, owner, stranger"""
numbers = itertools.count()


@pytest.fixture(scope="session")
def cluster():
    with throwaway() as server:
        with server.connect() as admin:
            admin.execute(ROLES)
            admin.execute("CREATE DATABASE seed")
        with server.connect("seed") as admin:
            admin.execute((Path(__file__).parent / "support/schema.sql").read_text())
        yield server


@pytest.fixture
def database(cluster):
    """The name of a fresh copy of support/schema.sql."""
    name = f"test_{next(numbers)}"
    place = {"user": "postgres", "host": str(cluster.folder), "port": 5432}
    with DatabaseJanitor(**place, dbname=name, template_dbname="seed"):
        yield name


@pytest.fixture
def connect(cluster, database):
    with ExitStack() as stack:
        yield lambda role: stack.enter_context(cluster.connect(database, role))


@pytest.fixture
def admin(connect):
    return connect("postgres")


@pytest.fixture
def owner(connect):
    return connect("owner")


@pytest.fixture
def north(connect):
    return connect("north")


@pytest.fixture
def new_role(cluster):
    """Makes roles that one test may change freely: roles belong to the whole cluster."""

    def create(options=""):
        name = f"role_{next(numbers)}"
        with cluster.connect() as admin:
            admin.execute(f"CREATE ROLE {name} LOGIN {options}")
        return name

    return create


@pytest.fixture
def manifest(tmp_path):
    return models.fixture(tmp_path / "fixture")


@pytest.fixture(scope="session")
def minilm():
    return models.imported()
