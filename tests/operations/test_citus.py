"""A table that Citus distributes by its tenant column, against the same rows on one server."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgcontext_rerank import Identity, RerankError, Search
from support.citus import citus_nodes
from support.indexes import prose, running
from support.puppet import puppet_at
from support.searches import Commands
from support.sql import column, one
from support.worker import wait_until
from tools.cluster import private_folder

pytestmark = pytest.mark.slow

TABLE = """
    CREATE TABLE {0} (gone int, id int, tenant int, title text, body text, owner text DEFAULT 'ann', topic text,
                      PRIMARY KEY (id, tenant));
    ALTER TABLE {0} DROP gone;
    ALTER TABLE {0} ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON {0} USING (owner = current_setting('app.user', true));
    GRANT ALL ON {0} TO reader, stranger"""
ROWS = """
    INSERT INTO {} SELECT n, tenant, 'Note ' || n,
        repeat((ARRAY['fox ', 'owl ', 'cab fox '])[1 + mod(n * tenant, 3)], n)
        || CASE WHEN n = 7 THEN %s || ' acacia' ELSE '' END,
        (ARRAY['ann', 'ann', 'bob'])[1 + mod(n + tenant, 3)], mod(n, 2)
    FROM generate_series(1, 12) n, generate_series(1, 4) tenant"""
TABLES = "spread", "whole"
ANN = Identity("reader", settings={"app.user": "ann"}, tenant=2)


@pytest.fixture(scope="module")
def nodes(cluster):
    if not (cluster.installation.extensions / "citus.control").exists():
        pytest.skip("Citus is not installed")
    with citus_nodes(cluster.installation) as started, started[0].connect() as admin:
        admin.execute("SET citus.shard_count = 4")
        for role in ("owner", "reader", "stranger"):
            admin.execute(f"CREATE ROLE {role} LOGIN")
        admin.execute("GRANT CREATE ON DATABASE postgres TO owner")
        admin.execute("GRANT CREATE ON SCHEMA public TO owner")
        yield started


@pytest.fixture
def commands(nodes):
    return Commands(nodes[0], "postgres")


@pytest.fixture
def owner(nodes, commands):
    with nodes[0].connect(user="owner") as connection:
        for table in TABLES:
            for statement in TABLE.format(table).split(";"):
                connection.execute(statement)
            connection.execute(ROWS.format(table), [prose(60)])
        connection.execute("SELECT create_distributed_table('spread', 'tenant', shard_count => 4)")
        yield connection
        for table in TABLES:
            commands.init(table, "--drop")
            connection.execute(f"DROP TABLE {table}")


@pytest.fixture
def app(nodes):
    with nodes[0].connect() as connection:
        yield connection


@pytest.fixture
def config(tmp_path, owner, commands):
    """Both tables have an index, and a hybrid, reranked search in this file."""
    with private_folder() as folder, puppet_at(folder / "puppet") as puppet:
        path = tmp_path / "searches.toml"
        path.write_text(
            "".join(
                f'''[searches.{table}]\nsource_table = "{table}"\ntext_columns = ["title", "body"]
                filter_columns = ["topic"]\nembedder = "{puppet.address}"\nreranker = "{puppet.address}"
                [retrievers.{table}_sql]\nsource_table = "{table}"\ntext_columns = ["title", "body"]
                params = [{{name = "q", type = "STRING"}}]\nquery_param = "q"
                branches = [{{name = "like", sql = "SELECT id, tenant FROM {table} WHERE body ~ ${{q}}"}}]\n'''
                for table in TABLES
            )
        )
        for table in TABLES:
            commands.init(table, "--text", "title", "body", "--tenant-column", "tenant")
            commands.run("embed", table, "--config", path)
        owner.execute(
            "GRANT SELECT ON pgcontext_spread.chunks, pgcontext_spread.vectors, pgcontext_spread.pending TO reader"
        )
        yield path


def both(app, config, question, identity=ANN, **options):
    """Each row's key, score and passage, and the incomplete_reason, which must be the same in both tables."""
    spread, whole = (
        ([(row.key, row.score, row.passage) for row in hits], hits.incomplete_reason)
        for table in TABLES
        for hits in [
            Search.from_config(config, table).run(app, question, identity=identity, **options)
        ]
    )
    assert spread == whole
    return [json.loads(key)[0] for key, _, _ in spread[0]], spread[1]


def test_answers_are_those_of_one_server(app, config):
    keys, reason = both(app, config, "acacia")
    assert (keys[0], len(keys), reason) == ("7", 8, None)
    assert (
        len(both(app, config, "fox owl", filter={"must": [{"key": "topic", "match": "1"}]})[0]) == 4
    )
    assert (
        len(both(app, config, "fox", Identity("reader", settings={"app.user": "bob"}, tenant=3))[0])
        == 4
    )
    excerpt = Search.from_config(config, "spread").fetch_text(app, "[1, 2]", identity=ANN)
    assert excerpt.text == "Note 1\ncab fox "


def test_a_setting_of_the_connection_reaches_the_shards(app, config):
    app.execute("SET \"app.user\" = 'ann'")
    assert len(both(app, config, "fox", Identity("reader", tenant=2))[0]) == 8


def test_sql_branches_and_eval_get_the_settings_too(app, config, commands, tmp_path):
    hits = Search.from_config(config, "spread_sql").run(app, "acacia", identity=ANN)
    assert [row.key for row in hits] == ['["7", "2"]']
    (judged := tmp_path / "judged.csv").write_text("query,key,relevance\nacacia,7,1\n")
    options = "--config", config, "--key-column", "id", "--tenant", 2, "--setting", "app.user=ann"
    assert "1.000" in commands.run("eval", "spread", judged, *options, role="reader")


def test_a_setting_that_may_not_reach_the_shards_is_refused(owner, app):
    spread = Search("spread", ["body"], tenant_column="tenant")
    owner.execute(
        "ALTER POLICY own ON spread USING (owner = current_setting('app.' || 'user', true))"
    )
    assert spread.run(app, "acacia", identity=ANN)
    with pytest.raises(RerankError, match="may not reach"):
        spread.run(app, "acacia", identity=Identity("reader", tenant=2))


def test_shards_move_and_the_index_is_made_again(nodes, owner, app, config, commands):
    shard = one(app, "SELECT get_shard_id_for_distribution_column('spread', 2)")
    source = one(app, "SELECT nodeport FROM pg_dist_shard_placement WHERE shardid = %s", shard)
    (target,) = {each.port for each in nodes[1:]} - {source}
    app.execute("SET statement_timeout = '30s'")
    move = (
        "SELECT citus_move_shard_placement(%s, '127.0.0.1', %s, '127.0.0.1', %s, 'force_logical')"
    )
    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(app.execute, move, [shard, source, target])
        while not moving.done():
            for table in TABLES:
                owner.execute(
                    f"UPDATE {table} SET body = body || ' zebra' WHERE id = 1 AND tenant = 2"
                )
            time.sleep(0.05)
        moving.result()
    app.execute("CALL citus_cleanup_orphaned_resources()")
    assert "1" in both(app, config, "zebra")[0]
    commands.init("spread", "--text", "body")
    app.execute("ALTER TABLE spread OWNER TO stranger")
    app.execute("INSERT INTO spread VALUES (30, 2, '', 'quagga')")
    app.execute("ALTER TABLE spread OWNER TO owner")
    assert one(owner, "SELECT count(*) FROM pgcontext_spread.chunks WHERE words @@ 'quagga'") == 1


def test_each_statement_of_a_search_is_on_one_shard(app, config):
    logged = []
    app.add_notice_handler(lambda notice: logged.append(notice.message_primary))
    app.execute("SET citus.log_remote_commands = on")
    for options in ({}, {"filter": {"must": [{"key": "topic", "match": "1"}]}}):
        Search.from_config(config, "spread").run(app, "fox", identity=ANN, **options)
    for table in ("spread", "chunks", "vectors"):
        assert len(set(re.findall(rf"\b{table}_(\d+)", str(logged)))) == 1, table


def test_writes_keep_it_current(owner, app, config, commands):
    for table in TABLES:
        with app.transaction():
            app.execute(f"INSERT INTO {table} VALUES (20, 2, '', 'zebra'), (20, 1, '', 'zebra')")
            app.execute(f"UPDATE {table} SET body = 'zebra zebra' WHERE id = 1")
            app.execute(f"DELETE FROM {table} WHERE id = 7")
        with app.cursor().copy(f"COPY {table} (id, tenant, body) FROM STDIN") as copy:
            copy.write_row((21, 2, "A zebra crossing"))
    assert one(owner, "SELECT count(*) FROM pgcontext_spread.chunks WHERE words @@ 'zebra'") == 7
    assert both(app, config, "zebra")[1] == "not_embedded"
    commands.run("embed", "whole", "--config", config)
    with running(commands, "embed", "spread", "--config", config, "--follow", "--interval", 1):
        n_vectors = "SELECT count(*) FROM pgcontext_spread.vectors WHERE key1 = %s"
        wait_until(lambda: one(owner, n_vectors, 21) and one(owner, n_vectors, 20) == 2)
        owner.execute("INSERT INTO spread VALUES (22, 4, '', 'late')")
        wait_until(lambda: one(owner, n_vectors, 22))
    keys, reason = both(app, config, "zebra")
    assert (set(keys) & {"1", "7", "20", "21"}, reason) == ({"1", "20", "21"}, None)
    assert "FAIL" not in commands.run("doctor", "--config", config)
    owner.execute("TRUNCATE spread")
    commands.init("spread")
    assert column(owner, "SELECT key1 FROM pgcontext_spread.chunks") == []


def test_only_named_roles_read_the_index(nodes, app, config):
    with pytest.raises(RerankError, match="roles that its owner names") as refusal:
        both(app, config, "fox", Identity("stranger", settings={"app.user": "ann"}, tenant=2))
    assert refusal.value.sqlstate == "42501"
    with nodes[0].connect(user="stranger") as stranger:
        for name in ("chunks", "visible_chunks"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                stranger.execute(f"TABLE pgcontext_spread.{name}")


def test_a_table_with_no_index_can_be_searched(owner, app):
    hits = Search("spread", ["body"], tenant_column="tenant").run(app, "acacia", identity=ANN)
    assert ([row.key for row in hits], hits.complete) == (['["7", "2"]'], True)


def test_what_cannot_work_is_refused_with_the_cause(owner, app, commands):
    for settings in ({"tenant_column": False}, {"tenant_column": "topic"}):
        with pytest.raises(RerankError, match="does not distribute .* by its tenant column"):
            Search("spread", ["body"], **settings).run(app, "fox", identity=ANN)
    assert 'Make "tenant"' in commands.init(
        "spread", "--text", "body", "--tenant-column", "topic", exit_code=1
    )
    owner.execute("SELECT create_reference_table('whole')")
    assert "without an index" in commands.init("whole", "--text", "body", exit_code=1)
    assert len(Search("whole", ["body"], tenant_column=False).run(app, "acacia", identity=ANN)) == 2
