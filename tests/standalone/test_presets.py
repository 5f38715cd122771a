"""init --models, and then a search that names only its table."""

import asyncio
import json
import os
import re
import subprocess

import httpx
import pytest
from mcp import Client, StdioServerParameters

from pgcontext_rerank import NotFound, NotReady, PermissionDenied, Search
from support.sql import column, one
from support.tokens import SECRET, bearer
from tools import models
from tools.front import COMMAND, serving_http

QUESTION = "when am I reimbursed?"


@pytest.fixture
def offline(cached_presets, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def ready(offline, commands):
    return commands.init("notes", "--text", "title", "body", "--models", "english")


def test_two_commands_and_then_python(ready, owner, north, commands):
    assert "Embedded 4 chunks" in ready
    assert re.search(
        r"(?m)^ *1 +1 .*five days", commands.run("search", "notes", QUESTION, role="north")
    )
    hits = Search("notes").run(north, QUESTION)
    assert (hits.status, hits.complete, hits[0].key, len(hits)) == ("reranked", True, "1", 3)

    owner.execute("INSERT INTO notes VALUES (5, 'We pay you back at once', NULL, 'north', 'money')")
    assert "Run `pgcontext-rerank embed notes`" in commands.run("doctor", exit_code=1)
    assert "Embedded 1 chunks" in commands.run("embed", "notes")
    assert "ok    embedder of notes" in commands.run("doctor")
    assert 'no table "note"' in commands.run("search", "note", QUESTION, exit_code=1)
    only = json.dumps({"must": [{"key": "topic", "match": "money"}]})
    given = json.loads(
        commands.run("search", "notes", QUESTION, "--filter", only, "--json", role="north")
    )
    assert ([each["key"] for each in given["rows"]], given["status"]) == (["5"], "reranked")
    assert "nothing to change" in commands.init("notes")


def test_a_setting_that_is_given_wins(ready, north):
    hits = Search("notes", columns=["topic"], reranker=None).run(north, QUESTION)
    assert (hits.status, len(hits), hits[0].columns) == ("fused", 3, {"topic": "help"})
    assert len(Search("notes", ["title", "body"]).run(north, QUESTION)) == 0


def test_it_follows_the_index(cached_presets, north, commands, owner):
    search = Search("notes")
    with pytest.raises(NotFound, match="no index"):
        search.run(north, "refunds")
    commands.init("notes", "--text", "body")
    assert search.run(north, "refunds").status == "fused"
    owner.execute(commands.run("init", "notes", "--models", "english"))
    assert search.run(north, "refunds").degraded_reason == "not_embedded"
    owner.execute("REVOKE SELECT ON notes FROM readers")
    with pytest.raises(PermissionDenied):
        search.run(north, "refunds")


def test_an_index_can_give_up_its_preset(ready, north, commands):
    assert "Embedded" not in commands.init("notes", "--models", "none")
    hits = Search("notes").run(north, "refunds")
    assert (hits.status, hits.complete) == ("fused", True)
    assert "nothing to change" in commands.init("notes")


def test_the_database_can_name_only_a_preset(ready, owner, north, mini):
    view = one(owner, "SELECT pg_get_viewdef('pgcontext_notes.info')")
    changed = view.replace("'english'::text AS preset", f"'{mini}'::text AS preset")
    owner.execute(f"CREATE OR REPLACE VIEW pgcontext_notes.info AS {changed}")
    with pytest.raises(NotReady, match="this release lacks"):
        Search("notes").run(north, "refunds")


def test_a_failed_download_changes_nothing(offline, owner, commands):
    printed = commands.init("notes", "--text", "body", "--models", "multilingual", exit_code=1)
    assert "Apache-2.0" in printed and "could not be imported" in printed
    assert column(owner, "SELECT tgname FROM pg_trigger WHERE tgrelid = 'notes'::regclass") == []


@pytest.mark.slow
def test_mcp_serve_eval_and_a_file_take_the_table(ready, commands, tmp_path):
    async def ask():
        arguments = ["mcp", "--table", "notes", "--role", "north", "--dsn", commands.dsn("app")]
        async with Client(
            StdioServerParameters(command=COMMAND, args=arguments, env=dict(os.environ))
        ) as agent:
            answer = await agent.call_tool(
                "invoke_retriever", {"name": "notes", "args": {"q": QUESTION}}
            )
            return answer.structured_content

    first = asyncio.run(ask())["rows"][0]
    assert first["key"] == "1" and 0 < first["reranker_score"] < 1
    with serving_http(commands.dsn("app"), SECRET, tmp_path / "log", "--table", "notes") as front:
        url = f"{front.url}/api/v1/retrievers/notes/invoke"
        answer = httpx.post(
            url,
            json={"args": {"q": QUESTION}},
            headers=bearer("south"),
            trust_env=False,
            timeout=30,
        )
    assert ([each["key"] for each in answer.json()["rows"]], answer.json()["status"]) == (
        ["4"],
        "reranked",
    )
    assert "does not exist" in commands.run("mcp", "--table", "nothing", exit_code=1)

    (tmp_path / "j.csv").write_text(f"query,key,relevance\n{QUESTION},1,1\n")
    assert "1.000" in commands.run("eval", "notes", tmp_path / "j.csv", role="north")
    (tmp_path / "s.toml").write_text('[searches.help]\nsource_table = "notes"\n')
    assert "ok    embedder of help" in commands.run("doctor", "--config", tmp_path / "s.toml")


@pytest.mark.slow
def test_two_colleagues_fill_an_empty_cache_at_once(ready, commands, tmp_path, monkeypatch):
    """Their model is imported anew, and still has the name under which the index keeps its vectors."""
    for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    command = [COMMAND, "search", "notes", QUESTION, "--json", "--dsn", commands.dsn("north")]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as first, subprocess.Popen(command, **pipes) as second:
        outputs, errors = zip(first.communicate(), second.communicate(), strict=True)
    for answer in map(json.loads, outputs):
        assert (answer["status"], answer["complete"], answer["rows"][0]["key"]) == (
            "reranked",
            True,
            "1",
        )
    assert sorted(re.findall(r"Getting (\S+)", "".join(errors))) == [models.MINILM, models.EMBEDDER]
