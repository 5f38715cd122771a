"""The tables of `bench.scale`, for this release and for 0.2.0."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import click

from tools import models, releases
from tools.cluster import Cluster

from .search import run_command
from .synthetic import DIMENSIONS

MILLION = 1_000_000
MODEL = f"{models.EMBEDDER}@1"
#: Each gives a row's tenant from its number, so that the tenants' rows are mixed.
MOSTLY_LARGE = "CASE WHEN mod(n, 5) = 0 THEN 'other' ELSE 'large' END"
CROWD = "CASE WHEN mod(n, 200) = 0 THEN 'small' WHEN mod(n, 10) = 1 THEN 'large' ELSE 'other ' || mod(n, 997) END"
CREATE = """
    CREATE TABLE {0} (id int PRIMARY KEY, tenant text NOT NULL, body text);
    CREATE INDEX ON {0} (tenant); GRANT SELECT ON {0} TO reader"""
POLICY = """
    ALTER TABLE {0} ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON {0} USING (tenant = current_setting('pgcontext.tenant'))"""
ROWS = """
    SELECT n, {tenant} AS tenant,
           (SELECT string_agg(paragraph(n * {paragraphs} + i), E'\\n\\n') FROM generate_series(1, {paragraphs}) i)
    FROM generate_series({step}, {n_rows}, {step}) n"""
VECTORS = """
    DROP INDEX IF EXISTS pgcontext_{0}.hnsw_{1};
    INSERT INTO pgcontext_{0}.vectors SELECT {2}, digest, '{3}', vector_of(digest) FROM pgcontext_{0}.chunks
    ON CONFLICT DO NOTHING"""
SIZES = """
    SELECT count(*), pg_table_size('{0}') / 1000000, pg_total_relation_size('pgcontext_{0}.chunks') / 1000000,
           pg_total_relation_size('pgcontext_{0}.vectors') / 1000000
    FROM pgcontext_{0}.chunks"""
# Only the tenant that is searched has vectors, which favours 0.2.0.
EARLIER = """
    DO $$ DECLARE name text; BEGIN
        FOR name IN SELECT indexname FROM pg_indexes WHERE tablename = '{0}' AND indexdef ~ 'hnsw' LOOP
            EXECUTE 'DROP INDEX ' || name;
        END LOOP;
    END $$;
    INSERT INTO {0} (id, tenant, body, search_vector, search_vector_model)
    SELECT *, CASE tenant WHEN 'large' THEN vector_of(n) END, CASE tenant WHEN 'large' THEN '{1}' END FROM ({2}) made"""


class Table(NamedTuple):
    name: str
    n_rows: int
    tenant: str = "'large'"
    paragraphs: int = 1
    #: Only every so many rows are kept.
    step: int = 1
    has_policy: bool = False
    has_tenant_column: bool = False
    is_earlier: bool = False


TABLES = [
    Table("million", MILLION),
    Table("crowd", MILLION, CROWD, has_tenant_column=True),
    Table("long", 6_250, MOSTLY_LARGE, paragraphs=20, has_policy=True),
    Table("short", 125_000, MOSTLY_LARGE, has_policy=True),
    Table("earlier_short", 125_000, MOSTLY_LARGE, has_policy=True, is_earlier=True),
    Table("alone", MILLION, CROWD, step=200, has_tenant_column=True),
    Table("tenth", 100_000),
    Table("hundredth", 10_000),
    Table("hundredth_policy", 12_500, MOSTLY_LARGE, has_policy=True),
    Table("earlier_crowd", MILLION, CROWD, is_earlier=True),
]


def create_all(cluster: Cluster, release: Path) -> None:
    """Make the tables two at a time, so each build has about one core."""
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda table: _create(cluster, release, table), TABLES))
    for table in TABLES:
        if not table.is_earlier:  # It finds nothing to embed, and records that.
            run_command(cluster.dsn(), "embed", table.name)


def _create(cluster: Cluster, release: Path, table: Table) -> None:
    name, rows = table.name, ROWS.format(**table._asdict())
    init = ["init", name, "--text", "body", "--dimensions", str(DIMENSIONS), "--apply"]
    with cluster.connect() as admin:
        admin.execute(CREATE.format(name))
        if table.has_policy:
            admin.execute(POLICY.format(name))
        if table.is_earlier:
            releases.run_command(release, cluster.dsn(), *init)
            admin.execute(EARLIER.format(name, MODEL, rows))
            admin.execute(f"VACUUM ANALYZE {name}")
            return
        admin.execute(f"INSERT INTO {name} {rows}")
        started = time.perf_counter()
        run_command(cluster.dsn(), *init, *(["--tenant-column=tenant"] * table.has_tenant_column))
        seconds = time.perf_counter() - started
        keys = "key0, key1" if table.has_tenant_column else "key0"
        admin.execute(VECTORS.format(name, DIMENSIONS, keys, MODEL))
        started = time.perf_counter()
        run_command(f"{cluster.dsn()} options='-c maintenance_work_mem=2GB'", *init)
        hnsw_seconds = time.perf_counter() - started
        create = "SELECT pgcontext.create_search(%s, %s, '{body}', embedder => 'mini')"
        admin.execute(create, [name, name])
        admin.execute(f"VACUUM ANALYZE {name}, pgcontext_{name}.chunks, pgcontext_{name}.vectors")
        ((n_chunks, text, words, vectors),) = admin.execute(SIZES.format(name))
    click.echo(
        f"{name}: {n_chunks:,} chunks, at {n_chunks / seconds:,.0f} a second, and {hnsw_seconds:.0f} s for any HNSW. "
        f"The table has {text} MB, its chunks {words} MB, and their vectors {vectors} MB"
    )
