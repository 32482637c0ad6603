import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.commands import command


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def view(browser, tmp_path):
    """Opens a store's page. The page must raise no error, and ask for nothing but itself."""
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "warning" or errors.append(message.text))
    page.on("request", lambda request: request.url.startswith("blob:") or requests.append(request.url))

    def open_page(store, *options):
        command("view", store, "-o", tmp_path / "page.html", *options)
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_function("[...document.querySelectorAll('.film')].every(film => film.querySelector('nav'))")
        return page

    yield open_page
    page.close()
    assert (errors, set(requests)) == ([], {(tmp_path / "page.html").as_uri()})
