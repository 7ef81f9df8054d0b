"""Sessions and approvals on the dashboard's Runs page, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from orchestra import Context, ModelAgent, agent
from orchestra.server.options import Access
from orchestra.testing import ScriptedModel, tool_call
from orchestra.tools import as_tool
from tests.integration.test_dashboard import MARKUP

ORDER = 2**60 + 1  # a browser's numbers cannot hold it


@pytest.fixture
def support():
    def refund(order: int, note: str) -> str:
        """Refunds an order."""
        agent.refunded.append(order)
        return "Refunded."

    agent = ModelAgent("support", "Help.", tools=[as_tool(refund, approval=True)])
    agent.refunded = []
    return agent


def refunding():
    return ScriptedModel([tool_call("refund", order=ORDER, note=MARKUP), "Done."])


def test_a_sessions_runs_stand_together(visit, support):
    page, server = visit(model=lambda request: "Hi.", agents=[support])
    for session in (MARKUP, "other", MARKUP):
        server.post("/v1/agents/support", json="Hello", params={"session": session})
    expect(page.locator(".run")).to_have_count(3)
    expect(page.locator(".in-session > :first-child")).to_have_text(
        [f"Session {MARKUP}", "Session other"]
    )
    page.locator(".in-session .run").first.click()
    expect(page.locator(".session tbody a")).to_have_text(["1. support", "2. support"])
    page.get_by_role("link", name="List its 2 runs").click()
    page.reload()
    expect(page.locator(".run")).to_have_count(2)
    assert page.locator("main img").count() == 0


def test_a_run_is_approved_once_behind_a_key(visit, support):
    login = {"http_credentials": {"username": "", "password": "secret"}}
    options = {"access": Access(api_key="secret"), "browser_options": login}
    page, server = visit("runs?only=waiting", refunding(), agents=[support], **options)
    key = {"authorization": "Bearer secret"}
    [asked] = server.post("/v1/agents/support", json="Refund me.", headers=key).json()["approvals"]
    expect(page.locator(".approval h2")).to_have_text("Waiting for approval of refund")
    expect(page.locator(".arguments dd")).to_have_text([str(ORDER), MARKUP])

    route, yes = f"/v1/approvals/{asked['id']}", {"approved": True}
    assert server.post(route, json=yes).status_code == 401
    assert (
        server.post(route, json=yes, headers=key | {"origin": "http://a.test"}).status_code == 403
    )
    assert support.refunded == []
    page.get_by_role("button", name="Approve").dblclick()
    expect(page.locator("article .badge").first).to_have_text("ok")
    expect(page.locator(".lane", has_text="approval refund")).to_contain_text("approved")
    expect(page.locator(".approval, .failure")).to_have_count(0)
    assert support.refunded == [ORDER]


def test_a_run_is_denied_with_a_reason_but_not_where_traces_are_only_read(visit, support):
    page, server = visit(model=(model := refunding()), agents=[support])
    server.post("/v1/agents/support", json="Refund me.")
    reader, _ = visit(engine=False)
    expect(reader.locator(".awaiting")).to_contain_text("waits for approval of refund")
    expect(reader.get_by_role("button", name="Approve")).to_have_count(0)
    reader.get_by_role("link", name="Performance").click()
    expect(reader.locator(".tile").first).to_contain_text("0 failed, 0 running, 1 waiting")

    page.get_by_label("Reason for denying").fill("Too late.")
    page.get_by_role("button", name="Deny").click()
    expect(page.locator(".lane", has_text="approval refund")).to_contain_text("denied")
    expect(page.locator("article .badge").first).to_have_text("ok")
    assert support.refunded == [] and "Too late." in str(model.requests[-1].messages)


def test_a_pipelines_question_is_named_and_waits_no_more_once_decided(visit):
    @agent
    async def offer(ctx: Context, text: str) -> str:
        await ctx.approve("Send this offer?")
        return text

    page, server = visit(agents=[offer])
    run = server.post("/v1/agents/offer", json="Ada").json()["id"]
    reader, _ = visit(engine=False)
    expect(reader.locator(".awaiting")).to_contain_text("approval of a question from offer.")

    expect(page.locator(".approval")).to_be_visible()
    stale = server.get(f"/api/runs/{run}").json()
    page.route(f"**/api/runs/{run}?*", lambda route: route.fulfill(json=stale))
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".awaiting")).to_contain_text("This has been decided.")
