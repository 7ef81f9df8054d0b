"""The dashboard's playground in headless Chromium."""

import json
import re
import threading
from dataclasses import replace

import anyio
from playwright.sync_api import expect

from orchestra.compaction import check_request
from orchestra.server.options import Access
from tests.integration.test_dashboard import MARKUP
from tests.server.harness import CanvasModel


class SlowReader(CanvasModel):
    """Reads its prompt until it is released, and then runs into the token limit."""

    def __init__(self):
        super().__init__()
        self.released = threading.Event()

    async def stream(self, request):
        while not self.released.is_set():
            await anyio.sleep(0.02)
        async for chunk in super().stream(request):
            done = chunk.completion
            yield replace(chunk, completion=done and replace(done, finish_reason="length"))


def upload(page, content, name="log.json"):
    file = {"name": name, "mimeType": "application/json", "buffer": content.encode()}
    page.locator("input[type=file]").set_input_files(file)


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    return json.loads(download.value.path().read_text())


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


def test_reading_stopping_cutting_and_replaying_are_shown(visit):
    page, _ = visit("playground", model := SlowReader())
    page.get_by_role("button", name="Generate").click()
    expect(page.locator(".canvas")).to_have_attribute("data-hint", "Reading the prompt…")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped")).to_be_visible()
    expect(page.get_by_role("button", name="Play")).to_be_disabled()
    model.released.set()
    page.get_by_role("button", name="Generate").click()
    expect(page.get_by_text("Cut off at the token limit")).to_be_visible()
    page.get_by_label("Frame").fill("0")
    expect(page.get_by_text("frame 1 of 4")).to_be_visible()
    page.get_by_role("button", name="Play").click()
    expect(page.get_by_text("frame 4 of 4")).to_be_visible()
    expect(page.get_by_label("Frame")).to_have_value("3")
    expect(page.get_by_role("button", name="Play")).to_be_enabled()


def test_the_sample_is_shown_step_by_step_and_can_be_taken_away(visit):
    options = {
        "permissions": ["clipboard-read", "clipboard-write"],
        "viewport": {"width": 900, "height": 400},
    }
    page, _ = visit("playground", browser_options=options)
    page.get_by_label("Token budget").fill("600")
    page.get_by_role("button", name="Compact").click()
    expect(page.locator(".before").first).to_contain_text("You are a coding agent")
    expect(page.locator(".before .message.good", has_text="Step 6")).to_contain_text("kept")
    expect(page.locator(".after .message").last).to_contain_text(
        re.compile("Step 6.*31 passed", re.S)
    )
    page.locator(".gap summary").first.click()
    expect(page.locator(".gap .message").first).to_contain_text("Step ")
    result = downloaded(page)
    assert isinstance(result, list) and not check_request(result)
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert json.loads(page.evaluate("navigator.clipboard.readText()")) == result
    assert page.evaluate("document.documentElement.scrollHeight") == 400


def test_files_keep_their_format_their_warnings_and_their_own_results(visit):
    page, _ = visit("playground")
    compact = page.get_by_role("button", name="Compact")
    body = {
        "model": "m",
        "seed": 2**62 + 1,
        "system": "Be brief.",
        "messages": [{"role": "user", "content": MARKUP + "\ud83d"}],
    }
    upload(page, json.dumps(body))
    compact.click()
    expect(page.locator(".after").last).to_contain_text(MARKUP)
    assert downloaded(page) == body
    upload(
        page, '{"role": "user", "content": "Hi"}\n{"role": "assistant", "content": "Hello"}\n{"ro'
    )
    expect(page.locator(".sides")).to_have_count(0)
    compact.click()
    expect(page.locator(".warning")).to_contain_text("half written")
    upload(page, "not a transcript")
    compact.click()
    expect(page.get_by_role("alert")).to_contain_text("JSON")


def test_a_file_that_changes_on_disk_still_compacts(visit, tmp_path):
    page, _ = visit("playground")
    path = tmp_path / "live.json"
    for words in ("first words", "later words"):
        path.write_text(json.dumps([{"role": "user", "content": words}]))
        page.locator("input[type=file]").set_input_files(path)
        for _ in range(2):
            page.get_by_role("button", name="Compact").click()
            expect(page.locator(".after")).to_contain_text(words)
            path.write_text("[]")
