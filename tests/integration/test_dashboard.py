"""The dashboard in headless Chromium."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.server.harness import CHAT, HELLO, CanvasModel
from tests.server.samples import model_call, now, step

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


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
    page.get_by_label("Show", exact=True).select_option("All runs")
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


def test_a_large_store_is_drawn_in_bounded_pieces(visit, store):
    store.add(*(step("small", number, 1) for number in range(300)))
    store.add(step("large", 400, 9, *(step("part", 400, 1) for _ in range(5000))))
    page, _ = visit(engine=False)
    expect(page.locator(".waterfall")).to_contain_text("1,000 steps that matter most, of 5,001")
    expect(page.locator(".run")).to_have_count(50)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".run")).to_have_count(100)


def test_the_list_goes_past_a_thousand_runs(visit, store):
    store.add(*(step(f"run{number}", number, 1) for number in range(1003)))
    page, _ = visit(engine=False)
    for shown in (100, 200, 400, 800, 1000):
        page.get_by_role("button", name="Show more").click()
        expect(page.locator(".run")).to_have_count(shown)
    page.get_by_role("link", name="The next 3").click()
    expect(page.locator(".run b")).to_have_text(["run2", "run1", "run0"])


def test_filters_are_in_the_address_and_periods_move(visit, store):
    store.add(
        step("digest", 0, 1, error="Boom"), step("digest", now(), 1), step("other", now() + 1, 1)
    )
    page, _ = visit(engine=False)
    page.get_by_label("Search runs").fill("failed")
    expect(page.locator(".run")).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Search runs")).to_have_value("failed")
    page.get_by_label("Search runs").fill("")
    page.get_by_label("Period").select_option("900")
    expect(page.locator(".run b")).to_have_text(["other", "digest"])
    page.get_by_text("Between dates").click()
    page.get_by_label("Until").fill(
        time.strftime("%Y-%m-%dT%H:%M", time.localtime(time.time() - 1800))
    )
    expect(page.locator(".run .badge")).to_have_text(["failed"])
    assert "until=" in page.url and "seconds" not in page.url
    with page.expect_request(re.compile("api/runs")):  # though nothing was written
        pass


def test_slowest_runs_are_those_of_that_agent_in_that_period(visit, store):
    store.add(step("old", 0, 90, step("sum", 0, 90)), step("summary", now(), 50))
    store.add(
        step("long", now(), 40, step("sum", now(), 1)),
        step("short", now(), 9, step("sum", now(), 8)),
    )
    page, _ = visit("performance?seconds=900", engine=False)
    card = page.locator(".agent", has=page.get_by_role("heading", name="sum", exact=True))
    card.get_by_text("Slowest runs").click()
    expect(page.locator(".run b")).to_have_text(["short", "long"])


def test_a_withheld_message_says_how_to_record_it(visit, store):
    store.add(step("digest", 0, 1, error="ValueError"))
    page, _ = visit(engine=False)
    expect(page.locator("article")).to_contain_text("capture_content=True")


def test_the_empty_page_gives_a_hint_that_fits_the_store(visit, store):
    page, _ = visit(engine=False)
    expect(page.locator(".empty pre")).to_have_text(f'Orchestra(store="{store.path}")  # in Python')


def test_two_runs_and_two_periods_are_compared(visit, store):
    old, new = now() - 4000, now() - 60
    store.add(
        step("digest", old, 2, model_call(old, denoise=1, cost=0.01), step("check", old + 1, 1))
    )
    failing = step("check", new + 3, 1, error="Boom")
    store.add(step("digest", new, 4, model_call(new, denoise=3, cost=0.03), failing))
    page, _ = visit(engine=False)
    for link in ("Compare with the previous run", "Compare"):
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.locator("tbody .badge")).to_have_text(
            ["fails more", "slower", "slower", "dearer"]
        )
        expect(page.locator("tr", has_text="chat small")).to_contain_text("$0.01 → $0.03")


def test_a_checked_chore_shows_its_local_share(visit, store):
    deep = step("intake", 0, 5, model_call(0, denoise=5, cost=0.5), kind="fallback")
    store.add(step("intake", 0, 5, deep, rung="deep", verified=True))
    store.add(*(step("intake", 9, 1, rung="fast", verified=True) for _ in range(3)))
    page, _ = visit("performance", engine=False)
    expect(page.locator(".local td")).to_have_text(["intake", "4", "75%", "$1.50", "12 s", "–"])
