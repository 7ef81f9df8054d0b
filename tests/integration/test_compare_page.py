"""The dashboard's Compare page in headless Chromium."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from tests.server.samples import model_call, now, step, unended


def compared(visit, before, after):
    return visit(f"compare?before={before.span_id}&after={after.span_id}", engine=False)[0]


def digest(start, calls=1, seconds=0.1, **options):
    made = [model_call(start + n * seconds, denoise=seconds, cost=0.01) for n in range(calls)]
    return step("digest", start, calls * seconds, *made, **options)


@pytest.mark.parametrize(
    ("status", "headline"),
    [("running", "has not ended. It is in fetch"), ("interrupted", "frozen. It was in fetch")],
)
def test_a_run_that_hangs_or_was_killed_is_no_all_clear(visit, store, status, headline):
    store.add(step("digest", 0, 60, step("fetch", 0, 59), step("merge", 59, 1)))
    stuck = step("fetch", now() - 15, 0)
    unended(store, step("digest", now() - 15, 2, stuck), status, stuck)  # and quicker so far
    page, _ = visit(engine=False)
    page.get_by_role("link", name="Compare with the previous run").click()
    expect(page.locator(".findings")).to_contain_text(headline)
    expect(page.locator("tr", has_text="fetch")).to_contain_text("not ended")
    expect(page.locator("tr", has_text="merge")).to_contain_text("not reached")
    expect(page.locator(".notice.good, .tile.good")).to_have_count(0)


def test_a_period_counts_a_run_in_progress_only_once_it_is_overdue(visit, store):
    store.add(*(step("digest", now() - 600 + n, 100) for n in range(12)))
    unended(store, step("digest", now(), 0), "running")
    page, _ = visit("compare", engine=False)
    expect(page.locator(".findings")).to_contain_text("Nothing got worse")
    expect(page.locator(".steps")).to_contain_text("Left out: 1 run in progress")
    unended(store, step("digest", now() - 500, 0), "running")
    expect(page.locator(".findings")).to_contain_text("1 later run has not ended")


def test_more_calls_new_steps_and_the_totals_are_named(visit, store):
    before, after = digest(0, seconds=0.001), digest(9, calls=10, seconds=0.001)
    store.add(before, after)
    page = compared(visit, before, after)
    expect(page.locator(".findings")).to_have_text(
        "Cost rose from $0.01 to $0.10. "
        "100% of the rise is in chat small, which went from 1 to 10 calls a run."
    )
    expect(page.locator("tbody .badge")).to_have_text(["more calls", "costs more"])
    expect(page.locator(".tile strong").first).to_have_text("1 ms → 10 ms")
    expect(page.locator(".side").last).to_contain_text(re.compile(r"digest \w{8}ok.*\d\d:\d\d"))
    page.locator(".side a").last.click()
    expect(page).to_have_url(re.compile(after.span_id))

    store.add(wider := step("digest", 20, 0.001, step("extra", 20, 0.001)))
    page = compared(visit, before, wider)
    expect(page.locator(".findings")).to_contain_text("extra: new")


def test_the_cause_comes_first_and_alone(visit, store):
    def run(start, slow, jitter):
        inner = step("inner", start, slow, step("lookup", start, slow))
        noisy = step("noisy", start + slow, jitter)
        return step("digest", start, slow + jitter, step("outer", start, slow, inner), noisy)

    runs = [run(0, 0.1, 0.0117), run(9, 2, 0.0149), run(20, 0.1, 0.0149)]
    store.add(*runs)
    page = compared(visit, *runs[:2])
    expect(page.locator("tbody tr").first).to_contain_text("lookupslower99.8% of time")
    expect(page.locator("tbody .badge")).to_have_count(1)
    page.get_by_label("Run after").fill(runs[2].span_id)
    expect(page.locator(".findings")).to_contain_text("Nothing got worse")


@pytest.mark.parametrize(
    ("total", "before", "after", "shares"),
    [(1000, 1, 4, "0.1% → 0.4%"), (20, 17, 20, "85% → 100%")],
)
def test_failures_are_counted_and_linked(visit, store, total, before, after, shares):
    for start, failed in ((0, before), (500, after)):
        errors = ["Boom"] * failed + [None] * (total - failed)
        store.add(*(digest(start + n / 10, error=error) for n, error in enumerate(errors)))
    at = store.runs()[0].start - 300
    page, _ = visit(f"compare?pipeline=digest&at={at}&seconds=900", engine=False)
    expect(page.locator(".findings")).to_contain_text(
        f"More runs failed: {after} of {total:,}, against {before} of {total:,}."
    )
    expect(page.locator(".tile").last).to_contain_text(shares)
    page.get_by_role("link", name=f"{after} failed").click()
    expect(page.locator(".run")).to_have_count(after)


def test_it_opens_on_a_comparison_that_later_runs_do_not_change(visit, store):
    store.add(*(digest(now() - 50 + n, calls=1 + (n >= 20)) for n in range(40)))
    page, server = visit("compare", engine=False)
    expect(page.locator(".side a")).to_have_text(["20 runs of digest"] * 2)
    moment = re.search(r"at=[\d.]+", page.evaluate("location.hash"))[0]
    page.goto(f"{server.url}/#/compare?{moment}")
    expect(page).to_have_url(re.compile("pipeline=digest"))
    address = page.url
    store.add(step("other", now(), 1), step("other", now(), 1))
    expect(page.get_by_label("Pipeline").locator("option")).to_have_count(2)
    page.reload()
    expect(page.locator(".findings")).to_contain_text("Time rose from 100 ms to 200 ms a run")
    assert page.url == address


def test_a_cancelled_run_is_no_all_clear_and_a_trifle_in_a_long_run_is(visit, store):
    def run(start, trifle):
        return step("digest", start, 10, step("trifle", start, trifle))

    runs = [run(0, 0.03), run(20, 0.09), run(40, 0.03), run(60, 0.03)]
    runs[2].status = runs[3].status = "cancelled"
    store.add(*runs)
    for pair, headline in ((runs[:2], "Nothing got worse"), (runs[2:], "was cancelled")):
        expect(compared(visit, *pair).locator(".findings")).to_contain_text(headline)


def test_an_unknown_price_is_no_all_clear(visit, store):
    before, after = digest(0), digest(9)
    after.children[0].own_usage = replace(after.children[0].own_usage, cost=0, unpriced_calls=1)
    store.add(before, after)
    page = compared(visit, before, after)
    expect(page.locator(".findings")).to_contain_text("Cost is not known")
    expect(page.locator(".tile").nth(1)).to_contain_text("$0.01 → unknown")
    expect(page.locator(".part")).to_have_count(0)
    expect(page.locator(".notice.good, .tile.good")).to_have_count(0)


@pytest.mark.parametrize("status", ["running", "interrupted"])
def test_a_cost_falls_only_if_the_later_run_ended(visit, store, status):
    store.add(before := digest(0, calls=2), cheaper := digest(9))
    stuck = unended(store, step("digest", now() - 15, 2), status)
    page = compared(visit, before, stuck)
    expect(page.locator(".tile strong").nth(1)).to_have_text("$0.02 → ≥ $0")
    expect(page.locator(".part.down")).to_have_count(0)
    page.get_by_label("Run after").fill(cheaper.span_id)
    expect(page.locator(".part.down").last).to_have_text("100% of the fall in cost")


def test_a_large_share_of_a_short_run_is_given_in_milliseconds_too(visit, store):
    store.add(before := digest(0, seconds=0.05), after := digest(9, seconds=0.068))
    page = compared(visit, before, after)
    expect(page.locator(".tile").first).to_contain_text("+36% (+18 ms), within noise")
