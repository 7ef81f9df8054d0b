"""The dashboard in headless Chromium."""

import json
import re
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from orchestra.server.options import Access
from orchestra.tracing.store import TraceStore
from tests.server.harness import CHAT, HELLO, CanvasModel, thread_server
from tests.server.samples import model_call, step

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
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


def test_it_starts_empty_and_a_run_appears_live(visit):
    page, server = visit(model=CanvasModel())
    expect(page.locator(".empty")).to_contain_text(f"curl {server.url}/v1/agents/summarizer")
    server.post(CHAT, json=HELLO)
    expect(page.locator(".lane")).to_have_text([re.compile("chat"), re.compile("chat canvas")])
    page.get_by_role("link", name="Performance").click()
    expect(page.locator(".tile", has_text="Tokens per pass")).to_contain_text("2.00")
    server.stop()
    expect(page.locator("#connection")).to_have_text("Reconnecting…")


def test_it_says_why_a_run_was_slow(visit, store):
    calls = [model_call(0, denoise=1), model_call(0, queue=6, prefill=1, denoise=1)]
    store.add(step("digest", 0, 10, *calls), step("quick", 20, 1), step("bad", 30, 2, error="Boom"))
    page, _ = visit(engine=False)
    expect(page.locator(".run b")).to_have_text(["bad", "quick", "digest"])
    page.get_by_label("Show", exact=True).select_option("failed")
    expect(page.locator(".run b")).to_have_text(["bad"])
    page.get_by_label("Show", exact=True).select_option("all")
    page.get_by_label("Order").select_option("slowest")
    expect(page.locator(".verdict")).to_contain_text("60% of the critical path was waiting")
    expect(page.locator(".step.critical")).to_have_count(2)
    bar = page.locator(".critical .bar", has=page.locator("[data-cause=queue]"))
    whole, queue = bar.bounding_box(), bar.locator("[data-cause=queue]").bounding_box()
    assert queue["width"] / whole["width"] == pytest.approx(6 / 8, abs=0.01)
    page.get_by_label("Search runs").fill("nothing like it")
    expect(page.locator(".run-list")).to_contain_text("No run matches")
    page.get_by_role("link", name="Playground").click()
    expect(page.locator(".empty")).to_contain_text("orchestra serve")


def test_what_is_off_the_critical_path_starts_folded_unless_it_failed(visit, store):
    calls = [model_call(0, name="org/small", prefill=1) for _ in range(20)]
    broken = step("broken", 0, 2, step("part", 0, 1, error="Boom"))
    store.add(step("digest", 0, 9, step("side", 0, 2, *calls), broken, step("main", 1, 8)))
    store.add(step("other", 20, 30))
    page, _ = visit("performance", engine=False)
    page.locator(".agent", has_text="side").get_by_text("Slowest runs").click()
    names = page.locator(".label .clip:visible")
    expect(names).to_have_text(["digest", "side", "broken", "part", "main"])
    expect(page.locator(".lane", has_text="side").locator("[data-cause=prefill]")).to_have_count(20)
    page.get_by_role("button", name="Steps of side").click()
    expect(names.filter(has_text="chat small")).to_have_count(20)
    page.get_by_role("button", name="Steps of digest").press("Enter")
    expect(names).to_have_text(["digest"])
    assert page.locator(".step[open]").count() == 0


def test_traced_text_stays_text(visit, store):
    store.add(step(MARKUP, 0, 1, error=MARKUP, input=MARKUP + "\ud800", rung=MARKUP))
    page, _ = visit(engine=False)
    page.locator(".lane").click()
    for place in (".run", "h1", ".failure", ".step dl"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name="Performance").click()
    expect(page.locator(".agent h2")).to_have_text(MARKUP)


def test_light_dark_and_a_narrow_screen(visit, store):
    store.add(step("digest", 0, 10, model_call(0, denoise=1)))
    options = {"color_scheme": "dark", "viewport": {"width": 390, "height": 800}}
    page, _ = visit(browser_options=options)
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 22)")
    page.locator("#theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    expect(page.locator(".lane")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_playground_plays_a_canvas_behind_a_key(visit):
    login = {"http_credentials": {"username": "", "password": "secret"}}
    access = Access(api_key="secret")
    page, _ = visit("playground", CanvasModel(), access=access, browser_options=login)
    page.get_by_role("button", name="Generate").click()
    expect(page.locator(".canvas")).to_have_text("The sky is blue.")
    page.get_by_label("Frame").fill("1")
    expect(page.locator(".canvas .draft")).to_have_text(" green")
    expect(page.locator(".canvas .fresh")).to_have_text(" sky")
    page.get_by_role("link", name="Open the trace").click()
    expect(page.locator("h1")).to_have_text("chat")


def test_the_playground_compacts_the_sample_and_a_file(visit):
    page, _ = visit("playground")
    compact = page.get_by_role("button", name="Compact")
    compact.click()
    expect(page.locator(".message.accent").first).to_be_visible()
    expect(page.locator(".sides section").last).to_contain_text("Fix it without changing")
    for content, shown in {
        json.dumps([{"role": "user", "content": MARKUP}]): MARKUP,
        "not a transcript": "JSON",
    }.items():
        file = {"name": "log.json", "mimeType": "application/json", "buffer": content.encode()}
        page.locator("input[type=file]").set_input_files(file)
        compact.click()
        expect(page.locator("form", has=compact)).to_contain_text(shown)
    expect(page.get_by_role("alert")).to_be_visible()


def test_a_large_store_is_drawn_in_bounded_pieces(visit, store):
    store.add(*(step("small", number, 1) for number in range(300)))
    store.add(step("large", 400, 9, *(step("part", 400, 1) for _ in range(5000))))
    page, _ = visit(engine=False)
    expect(page.locator(".waterfall")).to_contain_text("1,000 steps that matter most, of 5,001")
    expect(page.locator(".run")).to_have_count(50)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".run")).to_have_count(100)
