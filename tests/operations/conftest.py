import pytest

from support.clusters import ROLES
from support.sql import one
from tools import releases
from tools.cluster import throwaway


@pytest.fixture(scope="session")
def server():
    """A cluster that can install every release."""
    with throwaway() as running:
        for version in releases.COMMITS:
            releases.offer(version, running.installation)
        with running.connect() as admin:
            admin.execute(ROLES)
        yield running


@pytest.fixture
def databases(server):
    """Makes empty databases, and connects to them as the superuser."""
    made = []

    def create():
        with server.connect() as admin:
            name = one(admin, "SELECT 'db' || count(*) FROM pg_database")
            admin.execute(f"CREATE DATABASE {name}")
        made.append(server.connect(name))
        return made[-1]

    yield create
    for each in made:
        each.close()


@pytest.fixture
def restored(server, databases):
    def restore(admin):
        dump, target = server.folder / "dump.sql", databases()
        server.run("pg_dump", f"--file={dump}", admin.info.dbname)
        server.run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-f", dump, target.info.dbname)
        return target

    return restore
