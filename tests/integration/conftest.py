"""Fixtures that open the dashboard in headless Chromium."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from orchestra.tracing.store import TraceStore
from tests.server.harness import thread_server

# No name resolves, so the browser itself cannot reach anything but the server's address.
OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if path is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def store(tmp_path):
    return TraceStore(tmp_path / "traces.db")


@pytest.fixture
def visit(browser, store):
    """Opens a page of a new server. It must raise no error and ask for nothing elsewhere."""
    faults = []

    def open_page(place="", model=None, *, browser_options=None, **options):
        server = stack.enter_context(thread_server(store.path, model, **options))
        page = stack.enter_context(browser.new_context(**browser_options or {})).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda log: "Content Security" in log.text and faults.append(log.text))
        page.on("request", lambda ask: ask.url.startswith(server.url) or faults.append(ask.url))
        page.goto(f"{server.url}/#/{place}")
        return page, server

    with ExitStack() as stack:
        yield open_page
    assert not faults
