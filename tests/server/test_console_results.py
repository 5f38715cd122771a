"""Reading an answer in the console, with the extension and without."""

import pytest
from playwright.sync_api import expect

from support import configs
from support.browser import ask, browsing, click, control, fits, needs_chromium
from support.retrievers import branch, define
from support.searches import alter, create
from support.tokens import token

pytestmark = [needs_chromium, pytest.mark.slow]
MARKUP = "<img src=x onerror=alert(1)>"
FILLER = "🚲 Bolts are oiled. " * 400
MANUAL = f"First words. {FILLER}🚲 The {MARKUP} passport is kept in the safe. {FILLER}Last words."
NOTES = """
    CREATE DOMAIN label AS text;
    CREATE TABLE notes (id int PRIMARY KEY, title text, body text, topic label, price int, made timestamptz);
    INSERT INTO notes SELECT n, 'Fox ' || n, 'A fox', 'wild', n, '2026-01-01' FROM generate_series(1, 25) n;
    UPDATE notes SET (topic, made) = (NULL, '2026-01-31 18:00') WHERE id = 1;
    UPDATE notes SET (topic, made) = ('', '2026-02-01') WHERE id = 2;
    GRANT SELECT ON notes TO readers"""
SETTINGS = {"text_columns": ["title", "body"], "filter_columns": ["topic", "price", "made"]}


@pytest.fixture(params=["extension", "file"])
def url(request, start, owner, admin, worker, commands, tmp_path):
    owner.execute(NOTES)
    owner.execute(
        "INSERT INTO notes (id, title, body) VALUES (99, %s, %s)", [f"Manual {MARKUP}", MANUAL]
    )
    owner.execute("UPDATE notes SET topic = 'tame' WHERE id = 99")
    commands.init("notes", "--text", "title", "body")
    options = []
    if request.param == "file":
        search = SETTINGS | {"source_table": "notes", "reranker": worker.address}
        options = ["--config", configs.write(tmp_path / "s.toml", searches={"notes": search})]
        admin.execute("DROP EXTENSION plpython3u CASCADE")
    else:
        create(owner, reranker="r", **SETTINGS)
    return f"{start(*options).url}/#token={token('north')}&retriever=notes"


def test_pages_corrections_and_reading_around_a_passage(url, page):
    page.goto(url)
    ask(page, "fox")
    for count in (10, 20):
        expect(page.locator("#found li")).to_have_count(count)
        click(page, "More results")
    expect(page.locator("#found li")).to_have_count(25)
    assert sorted(page.locator("#found h3").all_inner_texts()) == sorted(
        f"Fox {n}" for n in range(1, 26)
    )
    expect(page.locator("#found li").first.locator("mark")).to_have_text(["Fox", "fox"])
    for name in ("More results", "Read more"):
        expect(control(page, name)).to_have_count(0)

    ask(page, "pasport")
    expect(page.locator("#corrections")).to_have_text(
        "No row has “pasport”, so this searched for passport."
    )
    expect(page.locator("#found h3")).to_have_text(f"Manual {MARKUP}")
    text = page.locator("#found .passage:visible")
    expect(text.locator("mark")).to_have_text("passport")
    assert text.inner_text().startswith("…") and text.inner_text().endswith("…")
    click(page, "Read more")
    expect(text.locator(".cited mark")).to_have_text("passport")
    expect(text.locator(".cited")).to_be_in_viewport()
    for name in ("Earlier text", "Read on"):
        while control(page, name).count():
            before = text.inner_text()
            click(page, name)
            expect(text).not_to_have_text(before)
    assert text.text_content() == f"Manual {MARKUP}\n{MANUAL}"
    assert page.locator("#app img").count() == 0
    page.get_by_text("State of the index").click()
    expect(page.locator("#index")).to_contain_text("26 of 26 rows indexed")


def test_a_filter_does_what_its_label_says(url, page):
    def keys(key, test, value=None):
        page.get_by_label("Filter key").select_option(key)
        page.get_by_label("Test").select_option(test)
        if value:
            page.get_by_label("Value").fill(value)
        with page.expect_request("**/invoke"):
            ask(page, "fox")
        expect(page.locator("#asked, #message.error")).to_be_visible()
        while control(page, "More results").count():
            count = page.locator("#found li").count()
            click(page, "More results")
            expect(page.locator("#found li")).not_to_have_count(count)
        return {int(each.split()[1]) for each in page.locator("#found h3").all_inner_texts()}

    page.goto(url)
    click(page, "Add a filter")
    every = set(range(1, 26))
    assert keys("topic", "is empty") == {1, 2}
    assert keys("made", "is at most", "2026-01-31") == every - {2}
    assert keys("made", "is at most", "2026-01-31 12:00") == every - {1, 2}
    assert keys("made", "is", "31 Jan 2026") == {1}
    assert keys("made", "is not", "2026-01-31") == every - {1}
    page.evaluate("location.hash = 'retriever=another'")
    expect(page.get_by_label("Value")).to_have_count(0)
    page.go_back()
    expect(page.get_by_label("Value")).to_have_value("2026-01-31")
    assert keys("price", "is", "abc") == set()
    expect(page.locator("#message")).to_contain_text("The filter on price needs a whole number")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_a_passage_is_whole_and_run_stays_readable(url, browser, scheme):
    colours = "it => [getComputedStyle(it).color, getComputedStyle(it).backgroundColor]"
    with browsing(browser, has_touch=True, color_scheme=scheme) as page:
        page.goto(url)
        assert fits(page, 320)
        page.get_by_label("Question").fill("passport")
        run = control(page, "Run")
        at_rest = run.evaluate(colours)
        run.tap()
        run.hover()
        assert run.evaluate(colours) == at_rest
        assert page.locator(".passage:visible").evaluate(
            "it => it.scrollHeight === it.clientHeight"
        )
        control(page, "Read more").tap()
        expect(page.locator(".cited mark")).to_be_in_viewport()
        assert fits(page, 320)


def test_rows_of_a_retriever_with_only_sql_have_their_text(start, offered, page, admin):
    define(admin, columns=None, rerank=None, branches=[branch("SELECT id FROM docs ORDER BY id")])
    admin.execute("UPDATE docs SET body = %s WHERE id = 1", [MANUAL])
    page.goto(f"{start(*offered('help')).url}/#token={token('north')}&retriever=help")
    ask(page, "anything")
    expect(page.locator("#found li")).to_contain_text(
        ["First words", "Refunds take five", "Gift cards"]
    )
    control(page, "Read more").first.click()
    expect(control(page, "Read on")).to_be_visible()


def test_marks_are_seen_compared_and_removed_one_by_one(front, page, owner, admin):
    owner.execute(NOTES)
    owner.execute("DELETE FROM notes WHERE id > 5")
    create(owner, **SETTINGS)
    page.goto(f"{front}/#token={token('north')}&retriever=notes")
    ask(page, "fox")
    page.get_by_label("Question").fill("owl")
    for title in ("Fox 2", "Fox 3"):
        row = page.locator("#found li", has=page.get_by_role("heading", name=title, exact=True))
        row.get_by_label("Relevant").check()
        expect(row).to_contain_text("Relevant to “fox”")
    admin.execute("DELETE FROM notes WHERE id = 3; UPDATE notes SET made = now() WHERE id = 2")
    alter(owner, recency_column="made")
    page.reload()
    page.get_by_text("1 question marked, with 2 rows").click()
    click(page, "Compare ranks")
    expect(page.locator("#marks li")).to_contain_text(
        ["rank 2 at revision 1 · rank 1 now", "not found now"]
    )
    expect(page.locator("#comparison")).to_contain_text("1 row rose, 1 fell and 0 stayed")
    click(page, "Remove key 3 from fox")
    expect(page.locator("#marks li")).to_contain_text(["key 2"])
    expect(page.locator("#marks summary")).to_contain_text("with 1 row")


def test_a_stopped_embedder_is_named_with_the_next_step(start, page, owner, embedder, commands):
    owner.execute(NOTES)
    commands.init("notes", "--text", "title", "body")
    create(owner, embedder="e", **SETTINGS)
    embedder.greet = lambda: b"\n"
    page.goto(f"{start().url}/#token={token('north')}&retriever=notes")
    ask(page, "fox")
    expect(page.locator(".warning")).to_contain_text("the embedder is unavailable")
    ask(page, "zebra")
    expect(page.locator("#message")).to_contain_text("Start the embedder's worker")
