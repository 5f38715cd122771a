import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.retrievers import DEFINITION, KEYWORD, branch, define, definition
from support.searches import create
from support.sql import QUERY, call
from support.tokens import token

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)><b>Refunds</b>"


@pytest.fixture
def page(front):
    """It must load nothing from elsewhere, and raise no error."""
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[offline]
        )
        page, urls, errors = browser.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", errors.append)
        yield page
        browser.close()
    assert errors == [] and all(url.startswith(front) for url in urls)


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_signing_in_searching_and_comparing_orders(front, page, admin, worker):
    admin.execute("UPDATE docs SET title = %s WHERE id = 2", [MARKUP])
    params = [*DEFINITION["params"], {"name": "extra", "type": "INT"}]
    rerank = {"reranker": "r", "failure_policy": "allow_fused_fallback"}
    define(
        admin,
        params=params,
        rerank=rerank,
        branches=[KEYWORD, branch("SELECT ${extra}", optional=True)],
    )
    define(admin, "plain", description=MARKUP, synonyms=[], rerank=None)

    page.goto(front)
    page.get_by_label("Token").fill(token("north", exp=1))
    click(page, "Continue")
    expect(page.locator("#sign-in-error")).to_contain_text("expired")
    page.get_by_label("Token").fill(token("north"))
    click(page, "Continue")
    expect(page.locator("#list .badge")).to_have_text(["draft", "reranks", "draft"])
    page.get_by_label("Search retrievers").fill("support")
    expect(page.locator("#list strong")).to_have_text(["help"])

    page.locator("[name=arg-q]").fill(QUERY)
    click(page, "Run")
    first, second = (page.locator(".orders section").nth(index) for index in range(2))
    expect(second.locator("li")).to_contain_text([MARKUP, "key 3"])
    expect(first.locator("li")).to_contain_text(["key 3", MARKUP])
    expect(second).to_contain_text("was 2")
    expect(page.locator(".branch")).to_contain_text([KEYWORD["sql"], 'no argument "extra"'])
    assert page.locator("#app img, #app b").count() == 0
    assert first.bounding_box()["y"] == second.bounding_box()["y"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    worker.process.kill()
    worker.process.wait()
    click(page, "Run")
    expect(second).to_contain_text("the reranker is unavailable")
    page.locator("[name=arg-k]").fill("many")
    click(page, "Run")
    expect(page.locator("#error")).to_contain_text('"k" must be an integer')


def test_creating_editing_and_certifying(front, page, admin):
    page.goto(f"{front}/#token={token('owner')}")
    expect(page.locator("#name")).to_have_text("help")
    assert "token" not in page.url
    click(page, "New")
    params = [DEFINITION["params"][0], {"name": "k", "type": "INT", "default": 2**53 + 1}]
    page.get_by_label("Definition").fill(json.dumps(definition(params=params)))
    for name, place, text in (("help", "#error", "taken"), ("faq", "#name", "faq")):
        page.get_by_label("Name").fill(name)
        click(page, "Save")
        expect(page.locator(place)).to_contain_text(text)
    expect(page.locator("#certify")).to_be_hidden()

    admin.execute("GRANT EXECUTE ON FUNCTION pgcontext.certify_retriever TO owner")
    page.reload()
    click(page, "Certify")
    expect(page.locator("#history")).to_contain_text("certified by owner")
    click(page, "Edit")
    editor = page.get_by_label("Definition")
    editor.fill(editor.input_value().replace("DESC", "ASC"))
    click(page, "Save")
    expect(page.locator("#badges")).to_contain_text("stale")
    assert call(admin, "describe_retriever", retriever="faq")["params"] == params


def test_a_search_shows_its_passages(front, page, admin):
    call(admin, "drop_retriever", retriever="help")
    create(admin, search="found", source_table="docs", reranker="r")
    page.goto(f"{front}/#token={token('north')}")
    page.locator("[name=arg-q]").fill(QUERY)
    click(page, "Run")
    for section in range(2):
        rows = page.locator(".orders section").nth(section).locator("li")
        expect(rows).to_contain_text(["Refunds take five days", "Gift cards"])
    expect(page.locator(".branch")).to_contain_text(["keyword"])
    assert "undefined" not in page.locator("#app").inner_text()
