"""Prices, returns, the holdout, and that `replay` predicts the proxy."""

import itertools
import json
import random
from dataclasses import replace

import pytest

from orchestra.cli import dispatch
from orchestra.proxy.totals import summary
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.session import MemoryStore, ModelRequest, Policy, PriceList, Session
from orchestra_agents.coding.session.holdout import billed_saving, is_held_out
from orchestra_agents.coding.session.prices import CacheTerms
from orchestra_agents.coding.session.replay import replay_traffic
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.coding.transcripts.dialects import ANTHROPIC
from orchestra_engine.errors import InputError
from tests.integration.scripted_provider import PrefixCache, Say
from tests.proxy.agents import PATHS, Agent, listing, post
from tests.proxy.conftest import SMALL
from tests.proxy.test_threads import HEADER, compacted, folder_of, send
from tests.work.histories import messages, sh


def terms(model, format="anthropic", **prices):
    request = ModelRequest.of(Agent(format).grow(1).body | {"model": model})
    return CacheTerms.of(request, PriceList(**prices))


def test_each_model_has_its_own_prices_unless_they_are_given():
    for model, read in (("claude-opus-5-6", 0.05), ("anthropic/claude-sonnet-4-5", 0.1)):
        assert (terms(model).read, terms(model).write) == pytest.approx((read, 1.25))
    assert (terms("gpt-5", "responses").write, terms("gpt-6.3-astra", "responses").write) == (
        1,
        1.25,
    )
    assert not terms("made-up").prices.is_known
    given = terms("made-up", input=2, output=8, cache_read=1)
    assert (given.prices.is_known, given.read, given.dollars(1e6)) == (True, 0.5, 2)
    with pytest.raises(InputError, match="finite"):
        PriceList(input=float("nan"))


def ran(agent, command, output):
    agent.step()
    agent.messages[-2]["content"][-1]["input"]["command"] = command
    agent.messages[-1]["content"][0]["content"] = output
    return agent


def test_recalls_and_rereads_are_counted_and_charged(proxy, provider):
    agent, first = compacted(proxy, provider)
    lost = next(n for n in range(1, 9) if f"part{n}_20 " not in first.text)
    for command, output, returns in (
        ("cat new.txt", listing("new", 9), 0),
        ("pytest", listing(f"part{lost}", 3), 0),
        (f"cat part{lost}.txt", listing(f"part{lost}", 30), 1),
        (f"cat part{lost}.txt", listing(f"part{lost}", 30), 0),  # it was there to be seen
        (f"grep -r fare {folder_of(first)}", "No match.", 1),
    ):
        before = proxy.totals.bill
        send(ran(agent, command, output), proxy, provider)
        post(f"{proxy.url}/settled", b"")
        after = proxy.totals.bill
        assert after.returns - before.returns == returns and after.cost > before.cost
        assert (after.plain_cost == before.plain_cost) == bool(returns)
    assert "2 turns spent going back" in summary(proxy.totals)[0]


def test_a_thread_that_often_goes_back_keeps_more():
    session = Session(MemoryStore(), Policy())
    plan = session.read(ModelRequest.of(Agent().grow(3).body))

    def target(returns):
        account = replace(plan.thread.account, returns=returns)
        thread = replace(plan.thread, compactions=2, account=account)
        return session.policy.target_of(replace(plan, thread=thread))

    assert target(0) == target(2) < target(10) < target(1000) == target(2000)


def test_held_out_conversations_go_whole_and_the_bills_are_compared(provider, proxy_for):
    provider.thinks, names = False, [f"conversation-{number}" for number in range(6)]
    for run in (names[:3], names[3:]):
        with proxy_for(provider.url, replace(SMALL, holdout=0.5)) as proxy:
            for name in run:
                body = Agent(task=name).grow(12).body
                post(proxy.url + PATHS["anthropic"], body, **{"x-session-id": name})
                assert (HEADER not in provider.seen[-1].text) == is_held_out(name, 0.5)
    kept, held = proxy.totals.billed
    assert len(kept) + len(held) == 6 and max(kept) < min(held)
    assert "too few to tell" in summary(proxy.totals)[-1]
    proxy.totals.billed = [1, 2] * 10, [2, 4] * 10
    assert "a saving of 50% (95% interval 35% to 62%)" in summary(proxy.totals)[-1]
    assert sum(is_held_out(str(number), 0.2) for number in range(5000)) == pytest.approx(1000, 0.1)
    with pytest.raises(InputError, match="from 0 to 1"):
        Policy(holdout=20)


def test_the_interval_covers_the_true_saving_of_uneven_bills():
    chance = random.Random(0)

    def bills(share):
        return [share * chance.lognormvariate(0, 1) for _ in range(20)]

    found = [billed_saving(bills(0.7), bills(1)) for _ in range(1000)]
    assert sum(saving.low <= 0.3 <= saving.high for saving in found) >= 940


@pytest.mark.parametrize("limits", [(6000, 2500), (None, None)])
def test_replay_gives_what_the_proxy_does(
    limits, provider, proxy_for, tmp_path, capsys, monkeypatch
):
    # A compacted history names the state's folder and a random id, whose tokens count. So both
    # get the same folder, and ids of digits, which all count alike.
    numbers = itertools.count(10**11)
    monkeypatch.setattr(f"{Session.__module__}.new_id", lambda: str(next(numbers)))
    monkeypatch.setenv("ORCHESTRA_DATA_DIR", str(tmp_path))
    (tmp_path / "proxy").symlink_to(tmp_path / "state")
    counter, cache = TokenCounter(), PrefixCache()

    def count(text):
        role, block = json.loads(text)
        return counter.messages([{"role": role, "content": [block]}], ANTHROPIC) * (role != "tools")

    def read(body, kind):
        # The provider counts as `replay` assumes. Block by block, a message's overhead repeats.
        by_block, cached = cache.read(body, kind, count)
        total = counter.system(body, ANTHROPIC) + counter.messages(body["messages"], ANTHROPIC)
        return total, max(cached - (by_block - total), 0)

    def answer(seen):
        seen.output = counter.messages(agent.messages[-2:-1], ANTHROPIC)
        return Say("Fine.")

    provider.thinks, provider.script, agent = False, answer, Agent()
    provider.cache.read = read
    policy = replace(Policy.of(*limits), deadline=120)
    with proxy_for(provider.url, policy) as proxy:
        for _ in range(50):
            body = agent.fork().body | {"tools": []}
            agent.step(lines=30 if limits[0] else 120)
            post(proxy.url + PATHS["anthropic"], body)
    (log := tmp_path / "log.json").write_text(json.dumps(agent.body | {"tools": []}))
    options = ["--trigger", "6000", "--target", "2500"] if limits[0] else []
    assert dispatch(["replay", str(log), "--json", *options]) == 0
    replayed = json.loads(capsys.readouterr().out)["total"]["with"]
    assert replayed["compactions"] == proxy.totals.compactions > 0
    assert replayed["sent"] == pytest.approx(proxy.totals.bill.tokens, rel=0.01)
    assert replayed["cost"] == pytest.approx(proxy.totals.bill.dollars, rel=0.01)


def test_replay_charges_a_turn_where_a_step_uses_dropped_text():
    work = [sh(f"cat part{n}.txt", listing(f"part{n}", 30)) for n in range(24)]

    def traffic(*last):
        session = Session(MemoryStore(), Policy.of(4000, 1000), is_eager=False)
        return replay_traffic(load_transcript(messages([*work, *last])), session, "gpt-5")[1]

    used = sh(f"echo '{listing('part1', 30)}'")
    new, old = traffic(sh("echo part99_1")), traffic(used, used)
    assert (new.returns, new.return_cost, old.returns) == (0, 0, 1)
    assert old.return_cost > 1.25e-6 * 450
