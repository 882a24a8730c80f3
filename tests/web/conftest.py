import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from supervisor import Supervisor
from supervisor.web.server import WebServer
from tests.branches.repository import Repository
from tests.support import NO_SHORTCUTS, PATIENCE
from tests.web.browsing import SCREENS
from tests.web.client import Site

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def supervisor():
    with Supervisor() as supervisor:
        yield supervisor


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    return Repository(tmp_path, "repo")


@pytest.fixture
def store(supervisor):
    return supervisor.store


@pytest.fixture
def site(supervisor):
    server = WebServer(supervisor, "127.0.0.1", 0, ["Inbox.Example.com"])
    with server.serving():
        yield Site(server.sign_in_url)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if NO_SHORTCUTS else pytest.skip)("needs a browser: put chromium on the PATH")
    with sync_playwright() as playwright:
        # No name resolves, so the browser itself reaches nothing outside either.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        yield playwright.chromium.launch(executable_path=chromium, args=[offline, "--disable-gpu"])


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, or the page breaks its own content security policy."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        yield page
    assert not faults


@pytest.fixture
def screen(request, page):
    """The page on a phone, unless a test is parametrized with others."""
    page.set_viewport_size(SCREENS[getattr(request, "param", "phone")])
    return page
