"""The dashboard's Savings page in headless Chromium, over what a real proxy wrote."""

import re
import shlex
from contextlib import closing, contextmanager
from dataclasses import replace

from playwright.sync_api import expect

from orchestra.http.upstream import Upstream
from orchestra.proxy.serving import Proxy
from orchestra_agents.coding.session import FolderStore, Policy, PriceList
from tests.integration.scripted_provider import Refuse, Say, ScriptedProvider
from tests.integration.test_dashboard import MARKUP
from tests.proxy.agents import PATHS, Agent, listing, post
from tests.proxy.test_saving import ran
from tests.server.harness import command_server

POLICY = Policy.of(4000, 2500)


@contextmanager
def proxied(folder, script=lambda seen: Say("Fine."), policy=POLICY):
    """Gives a function that sends a body in a conversation, and gives what the provider saw."""
    with ScriptedProvider(script) as provider:
        proxy = Proxy(policy, folder, prices=PriceList(3, 0.3, 3.75, 15))
        url = proxy.listen(Upstream(provider.url)) + PATHS["anthropic"]

        def send(name, body):
            post(url, body, **{"x-session-id": name})
            return provider.seen[-1]

        with proxy.running():
            yield send


def test_savings_losses_compactions_and_events_are_shown(visit, tmp_path):
    page, _ = visit("savings")
    expect(page.locator(".empty")).to_contain_text(str(tmp_path / "traces.db"))
    expect(page.locator(".empty")).to_contain_text("orchestra trace ui --state DIR")
    page.goto(page.url + "/long")

    def refuse_one(seen):
        is_refused = seen.headers["x-session-id"] == "refused" and "[Compacted" in seen.text
        return Refuse(400) if is_refused else Say("Fine.")

    with proxied(tmp_path, refuse_one) as send:
        for name, steps in (("refused", 14), (MARKUP, 14), ("long", 50)):
            agent = Agent(task=f"Task {name}.")
            for _ in range(steps):
                send(name, agent.step().body)

    rows, detail = page.locator(".savings-list tbody tr"), page.locator(".savings-detail")
    expect(detail.locator(".bucket")).to_have_count(50)
    expect(rows).to_have_count(3)
    expect(rows.nth(0)).to_contain_text("% saved")
    expect(rows.nth(1)).to_contain_text("% lost")
    expect(page.locator(".tile").first).to_contain_text("in place of ≈ $")
    expect(detail.locator(".savings-entry").first).to_contain_text("kept whole")

    rows.nth(1).get_by_role("link").click()
    expect(detail.locator("h2")).to_have_text(MARKUP)
    rows.nth(2).get_by_role("link").click()
    expect(detail).to_contain_text("The provider rejected a compacted request (400)")
    detail.get_by_role("link").first.click()
    expect(page.get_by_text("compact", exact=True).first).to_be_visible()


def test_what_the_agent_was_left_with_is_shown_until_it_expires(visit, tmp_path):
    with proxied(tmp_path) as send:
        agent = Agent().grow(2).say(f"Keep {MARKUP}").grow(12)
        seen = send("work", agent.body)
        lost = next(n for n in range(1, 9) if f"part{n}_20 " not in seen.text)
        send("work", ran(agent, f"cat part{lost}.txt", listing(f"part{lost}", 30)).body)
        send("work", Agent(task="Write a title.").body | {"model": "side-model"})
    page, _ = visit("savings")
    left = page.locator(".left-with")
    expect(left.locator(".message.accent")).to_contain_text("[Compacted history")
    expect(left).to_contain_text(f"Keep {MARKUP}")
    shown = re.findall(r"part\d+_\d+ handled", left.inner_text())
    assert shown and all(line in seen.text for line in shown)
    expect(left.locator("code")).to_contain_text(str(tmp_path / "omitted"))

    entry = page.locator(".savings-entry", has_text="Compacted").inner_text()
    figures = re.search(r"[\d,]+ tokens sent, in place of ≈ [\d,]+", entry)[0]
    expect(page.locator(".bucket title").first).to_contain_text(figures)
    expect(page.locator(".tile", has_text="Re-reads").locator("strong")).to_have_text("1")
    expect(page.locator(".savings-entry").first).to_contain_text("Re-read")
    expect(page.locator("td[data-heading=Model]")).to_have_text("scripted +1")

    with closing(FolderStore(tmp_path, keep_days=1e-9)) as state:
        state.expire()
    page.reload()
    expect(left).to_contain_text("The text of this compaction is gone")
    expect(left.locator("code")).to_have_count(0)


def test_a_link_opens_its_own_conversation_and_an_update_keeps_the_list(visit, tmp_path):
    with proxied(tmp_path) as send:
        for number in range(202):
            send(f"c{number}", Agent(task=f"Task {number}.").body)
        page, server = visit("savings/c0")
        expect(page.locator(".savings-detail h2")).to_have_text("c0")
        row = page.get_by_role("link", name="c100", exact=True)
        row.focus()
        place = row.bounding_box()["y"]
        send("c100", Agent(task="Task 100.").step().body)
        expect(page.locator("tr", has=row).locator("[data-heading=Answered]")).to_have_text("2")
        expect(row).to_be_focused()
        assert row.bounding_box()["y"] == place
    page.get_by_role("button", name="Older").click()
    expect(page.locator("tbody a")).to_have_text(["c1", "c0"])
    page.goto(f"{server.url}/#/savings/no-such-conversation")
    expect(page.locator("main")).to_contain_text("This conversation is not in the store")
    expect(page.locator(".savings-detail")).to_have_count(0)


def test_failed_requests_are_shown_as_such_and_a_period_can_be_chosen(visit, tmp_path):
    with proxied(tmp_path, lambda seen: Refuse(401)) as send:
        for _ in range(5):
            send("bad-key", Agent().body)
    page, server = visit("savings")
    expect(page.locator("tbody tr")).to_contain_text("5 failed")
    expect(page.locator(".savings-entry .badge")).to_have_text(["HTTP 401"] * 5)
    expect(page.locator(".tile").first).to_contain_text("no request was answered")
    page.get_by_role("link", name="5 requests that failed").click()
    expect(page.locator(".run")).to_have_count(5)
    page.goto(f"{server.url}/#/savings?until=1000000")
    expect(page.locator(".empty")).to_contain_text("in this period")


def test_the_holdout_is_shown_with_its_interval(visit, tmp_path):
    with proxied(tmp_path, policy=replace(POLICY, holdout=0.5)) as send:
        for number in range(6):
            send(f"conversation-{number}", Agent(task=str(number)).grow(12).body)
    page, _ = visit("savings")
    expect(page.locator(".holdout")).to_contain_text("Too few to tell")
    expect(page.locator("tbody .badge").first).to_have_text("held out")
    with closing(FolderStore(tmp_path)) as state:
        state.database.run("DELETE FROM bills")
        for number in range(40):
            state.add_bill(str(number), number < 20, (1 + number % 2) * (1 + (number < 20)))
    page.reload()
    expect(page.locator(".holdout .verdict")).to_have_text(
        "50% saved, by the bills. The 95% interval of the saving is 35% to 62%."
    )


def test_the_proxy_prints_the_command_that_shows_its_conversation(browser, tmp_path):
    with ScriptedProvider() as provider:
        arguments = ["proxy", "--upstream", provider.url, "--state", str(tmp_path / "my state")]
        with command_server(tmp_path, *arguments, ready=r"Relaying \S+:(\d+)") as proxy:
            post(proxy.client.url + PATHS["anthropic"], Agent().body, **{"x-session-id": "mine"})
    command, name = re.search(r"`orchestra (.*)` .* conversation (.*)\.", proxy.log).groups()
    with (
        command_server(tmp_path, *shlex.split(command), ready=r"is at \S+:(\d+)") as dashboard,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(f"{dashboard.client.url}/#/savings")
        expect(page.locator(".savings-detail h2")).to_have_text(name)
