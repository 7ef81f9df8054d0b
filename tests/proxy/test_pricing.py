"""When the proxy compacts, and what it says that this saved."""

import time
from dataclasses import replace

import pytest

from orchestra.proxy.totals import Totals, summary
from orchestra.server.dashboard import savings
from orchestra.tracing.store import TraceStore
from orchestra_agents.coding.session import PriceList
from orchestra_agents.coding.session.account import Account, Bill
from orchestra_agents.coding.session.policy import EXTRA_TOKENS, Policy
from orchestra_agents.compactor import count_tokens
from orchestra_engine.errors import InputError
from tests.integration.scripted_provider import PrefixCache
from tests.proxy.agents import Agent, listing
from tests.proxy.conftest import SMALL

IF_IT_PAYS = replace(SMALL, target=1200, is_ceiling=False)


def cost(tokens, cached):
    return 0.1 * cached + 1.25 * (tokens - cached) + 5 * 20


def first_compacted(agent, proxy, provider):
    """How many steps the agent takes before it is."""
    while not proxy.totals.compactions:
        assert agent.step().ask(proxy.url).status_code == 200 and agent.steps < 60
    return agent.steps


def test_no_conversation_is_dearer_wherever_it_ends_and_the_report_is_true(provider, proxy_for):
    provider.thinks, agent, cache, paid, plain = False, Agent(), PrefixCache(), 0, 0
    with proxy_for(provider.url, IF_IT_PAYS, prices=PriceList(3, 0.3, 3.75, 15)) as proxy:
        for _ in range(45):
            agent.step().ask(proxy.url)
            paid += cost(provider.seen[-1].tokens, provider.seen[-1].cached)
            plain += cost(*cache.read(agent.body, "anthropic"))
            assert paid <= 1.02 * plain
    assert paid < 0.85 * plain
    shown = savings.summarize(TraceStore(proxy.traces))["totals"]
    assert shown["cost"] == pytest.approx(paid) == proxy.totals.bill.cost
    assert shown["plain_cost"] == pytest.approx(plain, rel=0.08)
    assert (shown["requests"], shown["compactions"]) == (45, proxy.totals.compactions)


def test_the_default_target_leaves_room_beside_what_the_person_said(provider, start):
    agent = Agent("chat").step().say(listing("rule", 1200)).grow(45, lines=100)
    agent.ask(start(provider.url, Policy(deadline=120)).url)
    undroppable_tokens = count_tokens([agent.messages[3]])
    assert "part45_99 " in provider.seen[0].text and "rule_1199 " in provider.seen[0].text
    assert (
        10_000
        < undroppable_tokens
        < count_tokens(provider.seen[0].body)
        < undroppable_tokens + EXTRA_TOKENS[0] + 100
    )


def test_an_expired_cache_is_the_moment_to_compact(provider, proxy_for):
    agent = Agent()
    with proxy_for(provider.url, replace(IF_IT_PAYS, target=2000)) as proxy:
        while not provider.seen or provider.seen[-1].tokens < 1.1 * SMALL.trigger:
            agent.step().ask(proxy.url)
        assert proxy.totals.compactions == 0
        proxy.session.clock = lambda: time.time() + 400
        agent.step().ask(proxy.url)
        assert proxy.totals.compactions == 1


def test_an_expired_cache_changes_nothing_below_the_trigger_at_first(provider, proxy):
    agent = Agent().grow(6)
    agent.ask(proxy.url)
    proxy.session.clock = lambda: time.time() + 400
    agent.step(lines=2).ask(proxy.url)
    assert provider.seen[-1].cached == provider.seen[0].tokens


def test_a_compacted_thread_takes_an_expired_cache_even_below_the_trigger(provider, proxy):
    provider.thinks, agent = False, Agent().grow(12)
    agent.ask(proxy.url)
    agent.grow(5).ask(proxy.url)
    assert proxy.totals.compactions == 1
    proxy.session.clock = lambda: time.time() + 400
    agent.step(lines=2).ask(proxy.url)
    assert proxy.totals.compactions == 2


def test_with_no_cache_to_break_it_compacts_at_the_trigger(provider, start):
    provider.cache.read = lambda body, kind: PrefixCache().read(body, kind)
    first_compacted(Agent("chat"), start(provider.url, IF_IT_PAYS), provider)
    assert provider.seen[-2].tokens <= 1.1 * SMALL.trigger


def test_the_providers_usage_corrects_the_count(provider, proxy):
    provider.cache.read = lambda body, kind: PrefixCache().read(body, kind, lambda t: len(t) // 2)
    assert first_compacted(Agent("chat"), proxy, provider) <= 7
    assert provider.seen[-1].tokens < 0.7 * SMALL.trigger


def test_a_spike_or_a_nonsensical_report_does_not():
    account = Account().corrected(50_000, 55_000)
    assert account.corrected(50_000, 150_000).scale == pytest.approx(1.1, abs=0.01)
    assert account.corrected(50_000, 10).scale == 1


def test_limits():
    assert Policy.of(50_000, None) == Policy(50_000, 20_000, is_ceiling=True)
    assert Policy.of(None, 90_000) == Policy(180_000, 90_000)
    with pytest.raises(InputError, match="below the trigger"):
        Policy.of(100, 100)


def test_a_loss_is_reported_as_one():
    [line] = summary(Totals(3, 1, Bill(900, 0, 110.0, 1000, 100.0, 0, 2.2, 2.0)))
    assert "900 tokens sent in place of 1,000" in line and "lost an estimated 10.0%" in line
    assert "$2.20 in place of $2.00" in line
