"""`Search` on the connections of other libraries, and as their retrievers."""

import asyncio
import sqlite3
import subprocess
import sys

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg_pool import AsyncConnectionPool, ConnectionPool
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from pgcontext_rerank import Identity, PermissionDenied, Search, retrieve
from support.puppet import letters

SEARCH = Search("notes", ["body"], columns=["topic"], filter_columns=["topic", "id"])
BECOME = "SET LOCAL ROLE south"
NORTH, SOUTH = Identity("north"), Identity("south")
HELP = {"must": [{"key": "topic", "match": "help"}]}


@pytest.fixture
def dsn(cluster, database):
    return cluster.dsn(database, "app")


@pytest.fixture
def url(cluster, database):
    return f"postgresql+psycopg://app@/{database}?host={cluster.folder}"


def test_sqlalchemy(url):
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    for own in (Session(engine), scoped_session(sessionmaker(engine)), engine.connect()):
        own.execute(sqlalchemy.text(BECOME))
        assert [hit.key for hit in SEARCH.run(own, "refunds")] == ["4"]
        assert own.scalar(sqlalchemy.text("SELECT current_user")) == "south"
        own.close()

    async def awaited():
        engine = create_async_engine(url, poolclass=sqlalchemy.NullPool)
        for opening in (AsyncSession(engine), engine.connect()):
            async with opening as own:
                await own.execute(sqlalchemy.text(BECOME))
                assert [hit.key for hit in await SEARCH.run_async(own, "refunds")] == ["4"]

    asyncio.run(awaited())


def test_django(cluster, database):
    """In a process of its own, since Django is set up once for each."""
    code = f"""
import asyncio
from django.conf import settings
from django.db import connection, connections, transaction
from pgcontext_rerank import Identity, PermissionDenied, Search

own = {{"ENGINE": "django.db.backends.postgresql", "NAME": "{database}", "USER": "app", "HOST": "{cluster.folder}"}}
other = {{"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
settings.configure(DATABASES={{"default": own, "other": other}})
search = Search("notes", ["body"], columns=["topic"])
print(search.run(connection, "gift", identity=Identity("north"))[0].columns["topic"])
with transaction.atomic():
    connection.cursor().execute("{BECOME}")
    print(search.run(connections["default"], "refunds")[0].key)
print(asyncio.run(search.run_async(connection, "parcels", identity=Identity("north")))[0].key)
try:
    search.run(connections["other"], "refunds")
except TypeError as error:
    print("psycopg 3" in str(error))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "gifts",
        "4",
        "2",
        "True",
    ]


def test_anything_else_is_told_what_to_do(cluster, database, dsn, url, north):
    for other, advice in (
        (sqlite3.connect(":memory:"), "open a psycopg 3 connection"),
        (Session(sqlalchemy.create_engine("sqlite://")), r"postgresql\+psycopg://"),
        (sqlalchemy.create_engine(url), r"its connect\(\)"),
        (north.cursor(), "its connection"),
        (dsn, "Connect first"),
        (None, "NoneType"),
    ):
        for call in (SEARCH.run, retrieve):
            with pytest.raises(TypeError, match=advice) as caught:
                call(other, "refunds")
            assert database not in str(caught.value)

    async def awaited():
        other = await asyncpg.connect(host=str(cluster.folder), database=database, user="north")
        with pytest.raises(TypeError, match="asyncpg.*psycopg 3"):
            await SEARCH.run_async(other, "refunds")
        await other.close()
        with pytest.raises(TypeError, match=r"run\(\)"):
            await SEARCH.run_async(north, "refunds")
        async with await psycopg.AsyncConnection.connect(dsn) as own:
            with pytest.raises(TypeError, match="run_async"):
                SEARCH.run(own, "refunds")

    asyncio.run(awaited())


def test_langchain(dsn):
    from langchain_core.runnables import RunnableLambda

    from pgcontext_rerank.frameworks.langchain import SearchRetriever

    ids = RunnableLambda(lambda documents: [each.id for each in documents])
    with ConnectionPool(dsn, min_size=1) as pool:
        retriever = SearchRetriever(search=SEARCH, connection=pool, options={"filter": HELP})
        (document,) = retriever.invoke("refunds", identity=NORTH)
        assert (document.page_content, document.metadata["topic"]) == (
            "Refunds take five days",
            "help",
        )
        assert (
            retriever.invoke(
                "refunds", identity=NORTH, filter={"must": [{"key": "id", "match": 3}]}
            )
            == []
        )
        configs = [{"configurable": {"identity": each}} for each in (NORTH, SOUTH)]
        assert (retriever | ids).batch(["refunds"] * 2, configs) == [["1"], ["4"]]
        assert asyncio.run((retriever | ids).ainvoke("refunds", configs[1])) == ["4"]
        with pytest.raises(TypeError, match="identity"):
            retriever.invoke("refunds")

    async def awaited():
        async with AsyncConnectionPool(dsn, min_size=1, open=False) as pool:
            return await (SearchRetriever(search=SEARCH, connection=pool) | ids).ainvoke(
                "refunds", configs[1]
            )

    assert asyncio.run(awaited()) == ["4"]


def test_langchains_own_table(pgvector, cluster, database, owner):
    from langchain_core.embeddings import Embeddings
    from langchain_postgres import PGVector

    from pgcontext_rerank.frameworks.langchain import SearchRetriever

    class Letters(Embeddings):
        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

        def embed_query(self, text):
            return list(map(float, letters(text)))

    url = f"postgresql+psycopg://owner@/{database}?host={cluster.folder}"
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    for name, texts in (("help", ["aaaa", "bbbb", "order 20417"]), ("other", ["bbbb bb"])):
        store = PGVector(Letters(), connection=engine, collection_name=name, create_extension=False)
        store.add_texts(texts, [{"shelf": name}] * len(texts), ids=texts)
    search = Search(
        "langchain_pg_embedding",
        ["document"],
        vector_column="embedding",
        columns=["cmetadata"],
        filter_paths={"shelf": ["cmetadata", "shelf"]},
    )
    options = {"filter": {"must": [{"key": "shelf", "match": "help"}]}}
    retriever = SearchRetriever(
        search=search, connection=owner, embeddings=Letters(), options=options
    )
    by_meaning, by_word = (retriever.invoke(each, identity=Identity()) for each in ("bb", "20417"))
    assert ([each.id for each in by_meaning], by_word[0].id) == (
        ["bbbb", "order 20417", "aaaa"],
        "order 20417",
    )
    assert by_word[0].metadata["cmetadata"] == {"shelf": "help"}


def test_llamaindex(dsn):
    from llama_index.core.llms import MockLLM
    from llama_index.core.query_engine import RetrieverQueryEngine
    from llama_index.core.schema import MetadataMode

    from pgcontext_rerank.frameworks.llamaindex import SearchRetriever

    with ConnectionPool(dsn, min_size=1) as pool:
        retriever = SearchRetriever(SEARCH, pool, filter=HELP)
        north, south = retriever.acting_as(NORTH), retriever.acting_as(SOUTH)
        (found,) = north.retrieve("refunds")
        assert found.node.get_content(MetadataMode.LLM) == "topic: help\n\nRefunds take five days"
        response = RetrieverQueryEngine.from_args(south, llm=MockLLM()).query("refunds")
        assert "Southern" in str(response) and "five days" not in str(response)
        assert [each.node_id for each in asyncio.run(south.aretrieve("refunds"))] == ["4"]
        with pytest.raises(TypeError, match="acting_as"):
            retriever.retrieve("refunds")

    async def awaited():
        async with AsyncConnectionPool(dsn, min_size=1, open=False) as pool:
            return await SearchRetriever(SEARCH, pool).acting_as(SOUTH).aretrieve("refunds")

    assert [each.node_id for each in asyncio.run(awaited())] == ["4"]


def test_both_retrievers_keep_several_passages_of_a_row(dsn, owner):
    from pgcontext_rerank.frameworks import langchain, llamaindex

    body = f"Zebras graze. {'Nothing here. ' * 200}Zebras run."
    owner.execute("UPDATE notes SET body = %s WHERE id = 1", [body])
    search = Search("notes", ["body"], passages_per_row=2)
    with ConnectionPool(dsn, min_size=1) as pool:
        documents = langchain.SearchRetriever(search=search, connection=pool).invoke(
            "zebras", identity=NORTH
        )
        nodes = llamaindex.SearchRetriever(search, pool).acting_as(NORTH).retrieve("zebras")
    start = documents[1].metadata["pgcontext"]["passage_start"]
    assert (
        [each.id for each in documents] == [each.node_id for each in nodes] == ["1", f"1#{start}"]
    )


def test_both_retrievers_take_a_tenant(dsn, owner):
    from pgcontext_rerank.frameworks import langchain, llamaindex

    owner.execute("ALTER TABLE notes DISABLE ROW LEVEL SECURITY; GRANT SELECT ON notes TO app")
    search, south = Search("notes", ["body"], tenant_column="tenant"), Identity(tenant="south")
    with ConnectionPool(dsn, min_size=1) as pool:
        chain = langchain.SearchRetriever(search=search, connection=pool)
        assert [each.id for each in chain.invoke("refunds", identity=south)] == ["4"]
        nodes = llamaindex.SearchRetriever(search, pool).acting_as(south).retrieve("refunds")
        assert [each.node_id for each in nodes] == ["4"]
        with pytest.raises(PermissionDenied):
            chain.invoke("refunds", identity=Identity())
