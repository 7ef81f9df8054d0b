"""The Runs page, and what all pages share, in headless Chromium."""

import re
import threading
import time
from contextlib import contextmanager
from datetime import date, datetime, timedelta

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
    page.reload()
    expect(names).to_have_text(["digest"])


def test_traced_text_stays_text(visit, store):
    store.add(step(MARKUP, 0, 1, error=MARKUP, input=MARKUP + "\ud800", rung=MARKUP))
    page, _ = visit(engine=False)
    page.locator(".lane").click()
    for place in (".run", "h1", ".failure", ".step dl"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name="Performance").click()
    expect(page.locator(".agent h2")).to_have_text(MARKUP)
    store.add(step(MARKUP, 5, 9))
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".findings")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0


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
    heading = page.locator(".waterfall > .row")
    expect(heading).to_contain_text("1,000 steps that matter most, of 5,001")
    expect(page.locator(".run")).to_have_count(50)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".run")).to_have_count(100)


def test_the_list_goes_past_a_thousand_runs(visit, store):
    store.add(*(step(f"run{number}", number, 1) for number in range(1003)))
    page, _ = visit(engine=False)
    for shown in (100, 200, 400, 800, 1000):
        page.get_by_role("button", name="Show more").click()
        expect(page.locator(".run")).to_have_count(shown)
    page.get_by_role("button", name="The next 3").click()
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
    page.get_by_label("Period").select_option("Between dates")
    expect(page).to_have_url(re.compile("since="))  # the same period, now fixed
    page.get_by_label("From date").fill("")
    until = datetime.now() - timedelta(minutes=30)
    page.get_by_label("Until date").fill(f"{until:%Y-%m-%d}")
    page.get_by_label("Until time").fill(f"{until:%H:%M}")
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


def test_the_address_has_the_run_and_its_open_steps_or_says_what_is_gone(visit, store):
    store.add(first := step("first", 0, 2, model_call(0, denoise=1, cost=0.0001 * 3)))
    page, server = visit(engine=False)
    expect(page).to_have_url(re.compile(f"runs/{first.span_id}$"))
    page.locator(".lane", has_text="chat small").click()
    store.add(step("second", 9, 1))
    page.reload()
    expect(page.locator(".run b")).to_have_text(["second", "first"])
    expect(page.locator(".step[open] dl div", has_text="cost")).to_have_text("cost$0.0003")
    for place, notice in {
        f"runs/{first.span_id}?open=0123": "names 1 step that the run does not have",
        "runs/0123456789abcdef": "This run is not in the store",
        "runs/%E0%A4%A": "This run is not in the store",
        "runs?only=nonsense": "Clear the filters",
        "compare?before=0123&after=4567": "These runs are not in the store",
        "chores/0123": "This chore is gone",
        "nowhere": "There is no such page",
    }.items():
        page.goto(f"{server.url}/#/{place}")
        expect(page.locator("main")).to_contain_text(notice)


def test_search_finds_a_status_and_the_words_of_an_error(visit, store):
    failed = step("bad", 0, 1, error="ValueError", score=float("nan"))
    failed.attributes["error"] = "The Straße is closed \ud800"
    store.add(failed, step("fine", 5, 1))
    page, _ = visit(engine=False)
    for words, found in (("ok", "fine"), ("STRASSE closed", "bad")):
        page.get_by_label("Search runs").fill(words)
        expect(page.locator(".run b")).to_have_text([found])


def test_a_date_needs_no_time_and_a_half_typed_one_changes_nothing(visit, store):
    day = date.today() - timedelta(days=3)
    noon = datetime(day.year, day.month, day.day, 12).timestamp() - time.time() + now()
    store.add(*(step(name, noon + 86400 * days, 1) for days, name in enumerate("abc", -1)))
    page, _ = visit("runs?dates=1", engine=False)
    for end in ("From", "Until"):
        page.get_by_label(f"{end} date").fill(str(day))
    expect(page.locator(".run b")).to_have_text(["b"])
    page.reload()
    expect(page.get_by_label("Until date")).to_have_value(str(day))
    expect(page.locator(".run b")).to_have_text(["b"])
    address = page.url
    page.get_by_label("From date").press_sequentially("010120")
    expect(page.locator(".dates")).to_contain_text("once the date is complete")
    expect(page.locator(".failure")).to_have_count(0)
    assert address != page.url and "until=" in page.url  # the month and the day did apply
    expect(page.get_by_label("From date")).to_have_value("0020-01-01")


def test_after_midnight_yesterdays_runs_have_a_date(visit, store):
    store.add(step("digest", now(), 1))
    page, _ = visit(engine=False)
    expect(page.locator(".run")).to_contain_text(re.compile(r"s\d\d:\d\d:\d\d"))
    page.clock.set_system_time(datetime.now() + timedelta(days=1))
    expect(page.locator(".run")).to_contain_text(f"{datetime.now():%b}")


def test_the_slow_row_of_a_wide_run_comes_first_and_is_linked(visit, store):
    workers = [step("worker", n / 1e4, 1, model_call(n / 1e4, denoise=1)) for n in range(3000)]
    store.add(step("fan", 0, 9, *workers, step("straggler", 0.5, 8, model_call(0.5, denoise=8))))
    page, _ = visit(engine=False)
    expect(page.locator(".lane").nth(1)).to_contain_text("straggler")
    expect(page.locator(".verdict")).to_contain_text("chat small, called by straggler")
    page.locator(".verdict").get_by_role("button").click()
    expect(page.locator(".step[open] .lane")).to_be_focused()


@contextmanager
def writing(store):
    """A run arrives ten times a second."""
    done = threading.Event()

    def write():
        while not done.wait(0.1):
            store.add(step("new", now(), 0.01))

    (thread := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_an_update_keeps_clicks_focus_selection_and_scroll(visit, store):
    store.add(*(step(f"run{number}", number, 1) for number in range(60)))
    page, _ = visit(engine=False)
    total = page.locator(".total")

    def await_update():
        expect(total).not_to_have_text(total.inner_text())

    row = page.locator(".run", has_text="run11")
    row.focus()  # the last rows of the list, which new runs would push out
    place = row.bounding_box()["y"]
    page.locator("h1").select_text()
    with writing(store):
        for _ in range(2):
            await_update()
        expect(row).to_be_focused()
        assert row.bounding_box()["y"] == pytest.approx(place, abs=1)
        assert page.evaluate("getSelection().toString()") == "run59"

        total.select_text()  # which an update would rewrite
        selected = page.evaluate("getSelection().toString()")
        expect(page.locator("#connection")).to_have_text("Paused while text is selected")
        page.wait_for_timeout(1200)
        assert page.evaluate("getSelection().toString()") == selected != ""
        page.evaluate("getSelection().empty()")

        page.locator(".run-list").evaluate("list => list.scrollTop = 0")
        await_update()
        top = page.locator(".run").first
        top.hover()
        page.mouse.down()
        pressed = page.evaluate("document.querySelector('.run:active').hash")
        page.wait_for_timeout(1500)
        page.mouse.up()
        expect(page).to_have_url(re.compile(pressed))
        await_update()


def test_every_page_fits_a_phone(visit, store):
    name = "a pipeline with a long name"
    for start in (0, 9):
        store.add(step(name, start, 2, model_call(start, name="granite-4.0-350m", denoise=2)))
    page, _ = visit("runs?dates=1", browser_options={"viewport": {"width": 360, "height": 640}})
    expect(page.locator(".lane")).to_have_count(2)
    assert page.locator(".run-list").bounding_box()["height"] > 100
    is_whole = "names => names.every(name => name.scrollWidth <= name.clientWidth)"
    assert page.locator(".label .clip").evaluate_all(is_whole)
    for tab, sign in {
        "Performance": ".chart text",
        "Compare": ".steps .name",
        "Chores": ".empty",
        "Savings": ".empty",
        "Playground": ".record",
    }.items():
        link = page.get_by_role("link", name=tab, exact=True)
        expect(link).to_be_in_viewport(ratio=1)
        link.click()
        expect(page.locator(sign).first).to_be_visible()
        assert page.locator(sign).first.bounding_box()["height"] >= 11
        assert page.locator("main").evaluate("main => main.scrollWidth") == 360


def test_the_list_marks_a_run_that_went_on_after_a_step_timed_out(visit, store):
    late = step("fetch", 0, 1)
    late.status = "timeout"
    store.add(step("digest", 0, 2, late), step("clean", 9, 2, step("fetch", 9, 1)))
    page, _ = visit(engine=False)
    expect(page.locator(".run .badge")).to_have_text(["1 failed step"])
    expect(page.locator(".run", has_text="digest")).to_contain_text("1 failed step")
