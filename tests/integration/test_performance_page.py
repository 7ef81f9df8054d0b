"""The dashboard's Performance page in headless Chromium."""

from dataclasses import replace

from playwright.sync_api import expect

from orchestra import Orchestra, agent
from tests.server.samples import model_call, now, step, unended


def test_a_checked_chore_shows_its_local_share(visit, store):
    deep = step("intake", 0, 5, model_call(0, denoise=5, cost=0.5), kind="fallback")
    store.add(step("intake", 0, 5, deep, rung="deep", verified=True))
    store.add(*(step("intake", 9, 1, rung="fast", verified=True) for _ in range(3)))
    page, _ = visit("performance", engine=False)
    expect(page.locator(".local td")).to_have_text(["intake", "4", "75%", "≈ $1.50", "≈ 12 s", "–"])


def test_an_agents_own_annotations_are_not_taken_for_a_check(visit, store):
    @agent
    async def scorer(ctx, _):
        ctx.annotate(verified=False, score=float("nan"))

    with Orchestra(None, store=store.path) as orchestra:
        orchestra.run_sync(scorer, None)
    store.add(step("intake", 9, 1, rung="fast", verified=True, score=float("inf")))
    page, _ = visit("performance", engine=False)
    expect(page.locator(".agent")).to_have_count(2)
    expect(page.locator(".local td:first-child")).to_have_text(["intake"])


def test_runs_that_have_not_ended_are_counted(visit, store):
    calls = [step("part", start, 1) for start in (1, now() - 400, now() - 5)]
    unended(store, step("going", 0, 0, *calls), "running")
    unended(store, step("killed", 5, 30, stuck := step("stuck", 6, 0)), "interrupted", stuck)
    page, _ = visit("performance", engine=False)

    def card(name):
        return page.locator(".agent", has=page.get_by_role("heading", name=name))

    expect(card("part").locator(".line[data-tone=first] circle")).to_have_count(3)
    expect(page.locator(".tile").first).to_contain_text("1 failed, 1 running")
    expect(card("going")).to_contain_text("1 running")
    for name in ("killed", "stuck"):
        expect(card(name)).to_contain_text("1 failed")
    expect(card("stuck")).to_contain_text("at least 29 s")
    card("stuck").get_by_text("Slowest runs").click()
    expect(page.locator(".run b")).to_have_text(["killed"])
    page.go_back()
    page.get_by_label("Period").select_option("900")  # the run began before it
    expect(card("part")).to_contain_text("2 calls")


def test_every_agent_can_be_seen_and_an_unknown_price_is_not_zero(visit, store):
    call = model_call(0, denoise=1)
    call.own_usage = replace(call.own_usage, unpriced_calls=1)
    store.add(*(step(f"agent{n}", n, 1) for n in range(40) for _ in range(2)))
    store.add(step("rare", 0, 1, call))
    page, _ = visit("performance", engine=False)
    expect(page.locator(".tile", has_text="Cost").locator("strong")).to_have_text("unknown")
    expect(page.locator(".agent")).to_have_count(30)
    page.get_by_role("button", name="Show more agents").click()
    expect(page.locator(".agent")).to_have_count(41)
    page.get_by_label("Find an agent").fill("RARE")
    expect(page.locator(".agent h2")).to_have_text(["rare"])
