"""The dashboard's playground in headless Chromium."""

import json
import re
import threading
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
from playwright.sync_api import expect

from orchestra.compaction import check_request
from orchestra.server.options import Access, ServerLimits
from orchestra.testing import FunctionModel
from orchestra_agents.skills import Skill
from tests.integration.test_dashboard import MARKUP
from tests.proxy.agents import Agent
from tests.server.harness import CanvasModel, eventually

LOG = Path(__file__).parents[3] / "shared/data/more-transcripts/go-agent-type-fallback.jsonl"
SKILL = Path(__file__).parents[2] / "examples/skills/operations"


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
    page, server = visit("playground", model := SlowReader())
    page.get_by_role("button", name="Generate").dblclick()
    expect(page.locator(".canvas")).to_have_attribute("data-hint", "Reading the prompt…")
    eventually(server.store.count)
    page.locator("form", has_text="Generate").get_by_role("button", name="Stop").click()
    page.get_by_role("link", name="Open the trace").click()
    expect(page.locator("article .badge").first).to_have_text("cancelled")
    expect(page.locator(".run")).to_have_count(1)
    page.go_back()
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


def compacted(page, budget):
    """For each row, the titles of the cards on either side."""
    page.get_by_label("Token budget").fill(str(budget))
    with page.expect_response(re.compile("api/compaction")):
        page.get_by_role("button", name="Compact").click()
    expect(page.locator(".sides")).to_be_visible()
    titles = """sides => sides.map(side => [...side.children].map(
        card => (card.querySelector("b")?.parentElement ?? card).textContent))"""
    sides = (page.locator(f".sides > .{side}").evaluate_all(titles) for side in ("before", "after"))
    return list(zip(*sides, strict=True))


def test_a_compacted_log_keeps_its_numbers_when_compacted_again(visit):
    page, _ = visit("playground")
    upload(page, json.dumps(Agent("chat").grow(30).body))
    compacted(page, 4000)
    upload(page, json.dumps(downloaded(page)))
    rows = compacted(page, 1200)
    assert rows[-1] == (["Step 30kept"], ["Step 30kept"])
    left = json.dumps(downloaded(page))
    for title in (title for before, _ in rows for title in before):
        if found := re.fullmatch(r"Steps? (\d+)\S*?\s?(kept|dropped)", title):
            assert (f"part{found[1]}_7 " in left) == (found[2] == "kept")


@pytest.mark.skipif(not LOG.exists(), reason="the shared transcripts are absent")
def test_a_real_logs_columns_stay_together(visit):
    page, _ = visit("playground")
    page.locator("input[type=file]").set_input_files(LOG)
    for budget in (8000, 1000):
        for before, after in compacted(page, budget):
            for title in after:
                assert title in before or not re.search("kept|cut|person", title)
            assert "The person" not in before or before == after
    assert "[... recall 68]" not in page.locator(".after pre").all_inner_texts()


def test_a_long_card_can_be_read_whole_and_a_link_says_that_it_has_no_file(visit):
    page, _ = visit("playground")
    upload(page, json.dumps([{"role": "user", "content": "word " * 2000 + "END"}]))
    compacted(page, 9000)
    page.locator(".after").get_by_role("button", name="more characters").click()
    expect(page.locator(".after")).to_contain_text("END")
    page.get_by_label("Text", exact=True).fill("Typed & kept")
    expect(page).to_have_url(re.compile("text=Typed"))
    page.reload()
    expect(page.get_by_label("Text", exact=True)).to_have_value("Typed & kept")
    expect(page.get_by_label("Token budget")).to_have_value("9000")
    expect(page.locator("main")).to_contain_text("Choose log.json again")


def test_a_compaction_whose_model_stalls_can_be_stopped_and_obeys_the_timeout(visit):
    async def stall(request):
        await anyio.sleep_forever()

    page, server = visit(
        "playground", model := FunctionModel(stall), limits=ServerLimits(run_seconds=5)
    )
    panel = page.locator("form", has_text="Compact a transcript")
    panel.get_by_role("button", name="Compact").click()
    eventually(lambda: model.running)
    panel.get_by_role("button", name="Stop").click()
    expect(panel).to_contain_text("Stopped")
    eventually(lambda: [run.status for run in server.store.runs()] == ["cancelled"])
    panel.get_by_role("button", name="Compact").click()
    expect(panel.get_by_role("link", name="Open the trace")).to_be_visible()
    expect(panel).not_to_contain_text("Stopped")
    assert len(model.requests) > 1 and not model.running


def test_a_failure_has_its_trace_and_a_lost_server_is_named(visit):
    page, server = visit("playground", lambda request: RuntimeError("Boom"))
    page.get_by_role("button", name="Generate").click()
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_role("link", name="Open the trace").click()
    expect(page.locator("article .badge").first).to_have_text("failed")
    page.go_back()
    server.stop()
    expect(page.locator("#connection")).to_have_text("Reconnecting…")
    page.get_by_role("button", name="Generate").click()
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")


def test_a_skills_slots_settle_on_the_real_denoiser(visit):
    page, _ = visit("playground", skills=[Skill(SKILL)])
    page.get_by_label("Text", exact=True).fill("🚀 Deploy billing 2.4.1 to staging")
    page.get_by_role("button", name="Fill").click()
    service = page.locator(".slot.final", has_text="command.service")
    expect(service).to_contain_text(re.compile(r'"billing"[\d.]+%(un)?sure'), timeout=120_000)
    expect(page.locator(".source mark")).to_have_text(["billing", "2.4.1"])
    page.get_by_label("Frame").fill("1")
    expect(page.locator(".slot.settled .value")).to_have_text(["deploy"])
    expect(page.locator(".slot.noise").first).to_contain_text("command.service")
    page.get_by_role("link", name="Open the trace").click()
    expect(page.locator(".bar [data-cause=denoise]")).to_have_count(1)


def test_a_schemas_slots_settle_and_a_broken_one_is_refused(visit):
    page, _ = visit("playground", encoders=True)
    page.get_by_role("button", name="Fill").click()
    expect(page.locator(".slot.final")).to_have_count(5, timeout=120_000)
    expect(page.locator(".source mark").first).to_have_text("Maria Lopez")
    page.get_by_label("Frame").fill("0")
    expect(page.locator(".slot.noise")).to_have_count(5)
    expect(page.locator(".source mark")).to_have_count(0)
    page.get_by_label("JSON Schema").fill("{")
    page.get_by_role("button", name="Fill").click()
    expect(page.get_by_role("alert")).to_contain_text("The schema is not JSON")
