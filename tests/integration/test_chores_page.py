"""The dashboard's Chores page in headless Chromium."""

import re
import time
from contextlib import closing

import httpx
from playwright.sync_api import expect

from benchmarks.peers.provider import Provider
from orchestra.takeover.calls import ChorePrompt
from orchestra.takeover.store import ChoreStore
from orchestra.takeover.templates import Template
from tests.integration.test_dashboard import MARKUP
from tests.records.tiny import save_tiny_encoder
from tests.takeover.conftest import listed, takeover, until
from tests.teaching.toy import lamps


def test_a_real_takeover_goes_live_and_its_audits_can_be_read_after_it_is_demoted(visit, tmp_path):
    backbone = tmp_path / "backbone"
    save_tiny_encoder(backbone, corpus=[row["text"] for row in lamps(200)])
    page, _ = visit("chores", engine=False)
    expect(page.locator(".empty")).to_contain_text(str(tmp_path / "takeover"))
    (tmp_path / "takeover").symlink_to(tmp_path / "state")

    with (
        Provider(lambda message: "Warm" if " red " in message else "Cool") as provider,
        takeover(tmp_path, provider, str(backbone)) as server,
        httpx.Client(
            headers={"authorization": "Bearer good"}, trust_env=False, timeout=120
        ) as client,
    ):

        def ask(count, seed):
            for row in lamps(count, seed):
                system = {"role": "system", "content": MARKUP}
                messages = [system, {"role": "user", "content": row["text"]}]
                body = {"model": "gpt-4o-mini", "messages": messages}
                client.post(f"{server.url}/v1/chat/completions", json=body).raise_for_status()

        ask(20, seed=0)
        expect(page.locator("tbody tr")).to_contain_text(f"{MARKUP}gpt-4o-minirecording")
        expect(page.locator(".tile", has_text="Disagreement")).to_contain_text("no skill to audit")
        ask(100, seed=1)
        server.command.wait_for("is live")
        until(lambda: ask(50, seed=2) or listed(server.state)[0]["answered"])
        expect(page.locator("tbody .badge")).to_have_text("live")
        expect(page.locator(".tile", has_text="Money saved")).to_contain_text("≈ $")
        expect(page.locator(".chart")).to_have_count(4)

        provider.answer = lambda message: "Cool" if " red " in message else "Warm"
        until(lambda: ask(50, seed=3) or listed(server.state)[0]["stage"] != "live")
    [chore] = listed(server.state)
    expect(page.locator(".chore")).to_contain_text("disagreed with the provider too often")
    expect(page.locator(".tile").first).to_contain_text(f"{chore['answered']:,} of all its")
    expect(page.locator(".tile", has_text="Disagreement")).to_contain_text("above its bound of 20%")
    text, skill, provider = page.locator(".audit").first.locator("pre").all_inner_texts()
    assert (skill, provider) == (('"Warm"', '"Cool"') if " red " in text else ('"Cool"', '"Warm"'))
    assert re.search(f"chores/{chore['id']}$", page.url) and not page.locator("main img").count()


def test_few_audits_and_a_long_good_record_are_no_all_clear(visit, tmp_path, monkeypatch):
    with closing(ChoreStore(tmp_path)) as store:
        store.add_chore("c1", ChorePrompt("unlisted", "Sort.", None), Template())
        store.update("c1", generation=1, error_rate=0.05)

        def count(hours_ago, **amounts):
            with monkeypatch.context() as patch:
                moment = time.time() - 3600 * hours_ago
                patch.setattr(time, "time", lambda: moment)
                store.count(store.chore("c1"), answered=9, forwarded=1, **amounts)

        count(3, audited=5)
        page, _ = visit("chores", engine=False)
        tile = page.locator(".tile", has_text="Disagreement")
        expect(tile).to_contain_text("too few audits to confirm its bound of 5%")
        expect(page.locator(".tile", has_text="Money saved")).to_contain_text("unknown")
        count(2, audited=5000, differed=50)
        expect(tile).to_contain_text("within its bound")
        count(0, audited=100, differed=30)
        expect(tile).to_contain_text("30 of the latest 100: above its bound")
        expect(page.locator(".stages [data-tone=live]")).to_have_count(3)
        store.add_disagreement("c1", MARKUP, '{"a": 1, "b": [2]}', '{"b": [3], "a": 1}')
        expect(page.locator(".audit mark")).to_have_text(["3", "2"])
