"""The dashboard's Savings page in headless Chromium, over traces that a real proxy wrote."""

from playwright.sync_api import expect

from orchestra.http.upstream import Upstream
from orchestra.proxy.serving import Proxy
from orchestra_agents.coding.session import Policy, PriceList
from tests.integration.scripted_provider import Refuse, Say, ScriptedProvider
from tests.integration.test_dashboard import MARKUP
from tests.proxy.agents import PATHS, Agent, post


def test_savings_losses_compactions_and_events_are_shown(visit, tmp_path):
    page, _ = visit("savings")
    expect(page.get_by_text("No conversation has passed the proxy")).to_be_visible()

    def refuse_one(seen):
        is_refused = seen.headers["x-session-id"] == "refused" and "[Compacted" in seen.text
        return Refuse(400) if is_refused else Say("Fine.")

    with ScriptedProvider(refuse_one) as provider:
        proxy = Proxy(Policy.of(4000, 2500), tmp_path, prices=PriceList(3, 0.3, 3.75, 15))
        url = proxy.listen(Upstream(provider.url)) + PATHS["anthropic"]
        with proxy.running():
            for name, steps in (("refused", 14), (MARKUP, 14), ("long", 50)):
                agent = Agent(task=f"Task {name}.")
                for _ in range(steps):
                    post(url, agent.step().body, **{"x-session-id": name})

    rows, detail = page.locator(".savings-list tbody tr"), page.locator(".savings-detail")
    expect(rows).to_have_count(3)
    expect(rows.nth(0)).to_contain_text("% saved")
    expect(rows.nth(1)).to_contain_text("% lost")
    expect(page.locator(".tile").first).to_contain_text("in place of $")
    expect(detail.locator("svg g")).to_have_count(50)
    expect(detail.locator(".savings-entry").first).to_contain_text("kept whole")

    rows.nth(1).get_by_role("link").click()
    expect(detail.locator("h2")).to_have_text(MARKUP)
    rows.nth(2).get_by_role("link").click()
    expect(detail).to_contain_text("The provider rejected a compacted request (400)")
    detail.get_by_role("link").first.click()
    expect(page.get_by_text("compact", exact=True).first).to_be_visible()
