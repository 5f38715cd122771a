import pytest

from support.indexes import TEXT
from support.searches import create, make_notes


@pytest.fixture(autouse=True)
def _owner_may_create_schemas(may_create_schemas):
    pass


@pytest.fixture
def indexed(owner, commands):
    """Makes the table `notes`, its index and a search."""

    def make(bodies, **options):
        make_notes(owner, bodies)
        commands.init(*TEXT)
        create(owner, **options)

    return make


@pytest.fixture
def dump(cluster, database):
    """Gives the lines of a dump of the database, or of what the options select."""

    def lines(*options):
        dumped = cluster.run("pg_dump", *options, database).splitlines()
        return [each for each in dumped if not each.startswith("\\")]  # Those have a random key.

    return lines
