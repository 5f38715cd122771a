import httpx
import pytest

from support.retrievers import define
from support.sql import SENTINEL
from support.tokens import SECRET
from tools.front import serving_http


@pytest.fixture
def front(cluster, database, admin, worker, tmp_path):
    """The URL of a server that logs in as `app`. `owner` may edit and `south` may certify."""
    define(admin)
    admin.execute(
        """GRANT EXECUTE ON FUNCTION pgcontext.register_retriever TO owner;
        GRANT EXECUTE ON FUNCTION pgcontext.certify_retriever, pgcontext.decertify_retriever TO south"""
    )
    log = tmp_path / "front.log"
    with serving_http(cluster.dsn(database, "app"), SECRET, log, "--pool-size", 4) as url:
        yield url
    for unwanted in (SENTINEL, "Traceback", "failed with"):
        assert unwanted not in log.read_text()


@pytest.fixture
def api(front):
    with httpx.Client(base_url=f"{front}/api/v1", trust_env=False, timeout=60) as client:
        yield client
