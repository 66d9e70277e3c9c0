import shutil

import pytest
from helpers import nasty_release
from playwright.sync_api import sync_playwright

from hushtab import audit

pytestmark = pytest.mark.browser
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (_, data, out) = tmp_path_factory.mktemp("pages"), nasty_release("projection")
    out.save(folder / "release")
    audit.review(out, data, folder / "review")
    audit.reconstruct_records(out, data, area="<script>").save(folder / "audit")
    return folder


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.mark.parametrize("width", [360, 1280])
@pytest.mark.parametrize("name", ["release/report.html", "audit/audit.html", "review/review.html"])
def test_pages_load_alone_fit_and_print(name, width, folder, browser):
    page, address = (
        browser.new_page(viewport={"width": width, "height": 800}),
        (folder / name).as_uri(),
    )
    problems, requests = [], []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda what: problems.append(what))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    assert not problems
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("script").count() == 0
    assert page.locator("figure").count() >= 2
    assert "<script>" in page.inner_text("body")
    assert page.pdf().startswith(b"%PDF")
