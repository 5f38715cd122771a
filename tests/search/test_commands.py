"""The commands search and eval, on a search."""

import json

from support.searches import create, make_notes


def test_search_shows_rows_as_plain_text(owner, commands):
    make_notes(owner, ["refunds [bold]now[/bold] \x1b[2J", "refunds later"])
    owner.execute("UPDATE notes SET tenant = 'south', topic = 'x' WHERE id = 2")
    create(owner, filter_columns=["topic"])
    shown = commands.run("search", "notes", "refunds", "--role", "north", role="app")
    assert "[bold]now[/bold]" in shown and "\x1b" not in shown and "later" not in shown
    only_x = json.dumps({"must": [{"key": "topic", "match": "x"}]})
    given = json.loads(commands.run("search", "notes", "refunds", "--json", "--filter", only_x))
    assert [row["passage"] for row in given["rows"]] == ["refunds later"]
    assert "Nothing matched" in commands.run("search", "notes", "zebra")
    assert "no_searchable_word" in commands.run("search", "notes", "the")
    assert "JSON" in commands.run("search", "notes", "a", "--filter", "{", exit_code=2)
    assert "does not exist" in commands.run("search", "nothing", "a", exit_code=1)


def test_eval_measures_a_search(owner, commands, worker, tmp_path):
    make_notes(owner, ["refunds take days", "parcels ship"])
    create(owner, reranker="r")
    (tmp_path / "j.csv").write_text("query,key,relevance\nrefunds,1,1\nparcels,1,1\n")
    printed = commands.run("eval", "notes", tmp_path / "j.csv", "--json")
    runs = json.loads(printed[printed.index("{") :])["runs"]
    assert [(run["depth"], run["quality"]["ndcg"]) for run in runs] == [(0, 0.5), (20, 0.5)]
