"""Everything here runs on a database with no extension and no PL/Python, as no superuser."""

import pytest

from pgcontext_rerank.worker import shared_workers
from support.puppet import puppet_at
from support.searches import make_notes


@pytest.fixture
def template():
    return "bare"


@pytest.fixture(autouse=True)
def notes(owner):
    make_notes(owner, ["Refunds take five days", "Parcels ship soon", "Gift cards have no refunds"])
    owner.execute(
        """INSERT INTO notes VALUES (4, 'Southern refunds take a month', 'Refunds', 'south');
        UPDATE notes SET topic = CASE WHEN id = 3 THEN 'gifts' ELSE 'help' END"""
    )
    yield
    shared_workers.stop()


@pytest.fixture
def puppet(shared_folder):
    with puppet_at(shared_folder / "puppet") as stand_in:
        yield stand_in


@pytest.fixture
def config(tmp_path, puppet):
    path = tmp_path / "searches.toml"
    path.write_text(
        f"""
[searches.help]
source_table = "notes"
text_columns = ["body"]
filter_columns = ["topic"]
description = "Help-centre articles"
reranker = "{puppet.address}"

[retrievers.by_topic]
source_table = "notes"
text_columns = ["body"]
columns = ["topic"]
allowed_roles = ["north"]
params = [{{name = "topic", type = "STRING", required = true}}]

[[retrievers.by_topic.branches]]
name = "same"
sql = "SELECT id FROM notes WHERE topic = ${{topic}} ORDER BY id"
"""
    )
    return path
