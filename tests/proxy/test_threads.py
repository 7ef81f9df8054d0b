"""Compaction through the proxy: stable prefixes, separate threads, and failing open."""

import json
import random
import re
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from orchestra.server.dashboard import savings
from orchestra.tracing.store import TraceStore
from orchestra_agents.coding.session import FolderStore, lookahead
from orchestra_agents.compactor import count_tokens
from orchestra_engine.errors import InputError
from tests.integration.scripted_provider import Refuse, Say, ScriptedProvider
from tests.proxy.agents import KEY, PATHS, Agent, listing, post
from tests.proxy.conftest import SMALL

HEADER = "[Compacted history"


def send(agent, proxy, provider):
    assert agent.ask(proxy.url).status_code == 200
    assert not provider.faults
    return provider.seen[-1]


def compacted(proxy, provider, format="anthropic"):
    """An agent whose latest request was its first compacted one, and that request."""
    agent = Agent(format).grow(12)
    seen = send(agent, proxy, provider)
    assert HEADER in seen.text
    return agent, seen


def folder_of(seen):
    return Path(re.search(r"read (\S+)/N\.txt", seen.text)[1])


@pytest.mark.parametrize("format", PATHS)
def test_the_cache_hits_between_compactions_and_across_restarts(format, provider, proxy_for):
    agent, compactions = Agent(format), 0
    for _ in range(3):
        with proxy_for(provider.url) as proxy:
            for _ in range(9):
                send(agent, proxy, provider)
                agent.step()
        compactions += proxy.totals.compactions
    misses = sum(later.cached != earlier.tokens for earlier, later in pairwise(provider.seen))
    assert misses == compactions and 2 <= compactions <= 5
    assert all("Never touch vendor/." in seen.text for seen in provider.seen)
    assert max(seen.tokens for seen in provider.seen) < 1.1 * SMALL.trigger
    assert {json.dumps(seen.body["tools"]) for seen in provider.seen} == {
        json.dumps(agent.body["tools"])
    }


@pytest.mark.parametrize("seed", range(2))
def test_forks_rewinds_and_side_requests_disturb_no_thread(seed, proxy, provider):
    """The provider checks each signature, so every branch must be sent the view it began with."""
    chance, first = random.Random(seed), Agent()
    answered = [(first, send(first, proxy, provider))]
    for number in range(30):
        parent, earlier = answered[-1] if chance.random() < 0.7 else chance.choice(answered)
        if chance.random() < 0.3:
            side = parent.fork().say("Done.", "assistant").say(listing("Summarize", 100))
            side.ask(proxy.url)
            title = parent.fork()
            title.system = listing("Give a title", 100)
            title.ask(proxy.url)
            provider.seen.clear()  # a changed system prompt voids the signatures, proxy or not
        agent, before = parent.fork().step(f"branch{number}x"), proxy.totals.compactions
        seen = send(agent, proxy, provider)
        if proxy.totals.compactions == before:
            assert seen.cached >= earlier.tokens
        else:
            assert earlier.tokens > 0.7 * SMALL.trigger
        answered.append((agent, seen))
    assert any(HEADER in seen.text for _, seen in answered)


def test_a_thread_survives_a_passing_reminder_and_a_new_system_prompt(proxy, provider):
    provider.thinks, agent = False, Agent().grow(12)
    folders = set()
    for day in range(3):
        agent.system = f"It is day {day}."
        seen = send(agent.fork().say(f"Reminder {day}."), proxy, provider)
        folders.add(folder_of(seen))
        agent.step(lines=3)
    assert len(folders) == proxy.totals.compactions == 1


def test_a_mark_in_the_compacted_part_moves_to_its_end(proxy, provider):
    agent = Agent().grow(12)
    agent.messages[4]["content"][0]["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    first = send(agent, proxy, provider)
    assert first.raw.count(b"cache_control") <= 3 and first.raw.count(b'"ttl"') <= 1
    assert send(agent.step(lines=2), proxy, provider).cached == first.tokens


def test_requests_at_once_and_counts_of_tokens_share_one_view(proxy, provider):
    agent = Agent().grow(20)
    with ThreadPoolExecutor(4) as pool:
        count = pool.submit(post, f"{proxy.url}/v1/messages/count_tokens", agent.body)
        list(pool.map(lambda fork: fork.ask(proxy.url), [agent.fork() for _ in range(3)]))
    assert len({seen.raw for seen in provider.seen}) == proxy.totals.compactions == 1
    assert count.result().json()["input_tokens"] == provider.seen[0].tokens < SMALL.trigger


def test_the_marker_names_files_that_hold_each_branchs_own_steps(proxy, provider):
    agent, _ = compacted(proxy, provider)
    for name in ("left", "right"):
        folder = folder_of(send(agent.fork().grow(12, name=name), proxy, provider))
        assert listing("part2", 30) in (folder / "2.txt").read_text()
        assert listing(f"{name}14", 30) in (folder / "14.txt").read_text()


def test_the_providers_own_compaction_gets_the_standing_view(proxy, provider):
    agent, first = compacted(proxy, provider, "responses")
    agent.grow(12).messages.append({"type": "compaction_trigger"})
    agent.ask(proxy.url)
    assert provider.seen[-1].messages == first.messages + agent.messages[-25:]


def test_a_rejected_view_is_followed_by_the_original_once_and_shown(provider, proxy_for):
    provider.script = lambda seen: Refuse(400) if HEADER in seen.text else Say("Fine.")
    agent = Agent().grow(12)
    with proxy_for(provider.url) as proxy:
        assert json.loads(send(agent, proxy, provider).raw) == agent.fork().body
        send(agent.step(), proxy, provider)
    assert [HEADER in seen.text for seen in provider.seen] == [True, False, False]
    [conversation] = savings.summarize(TraceStore(proxy.traces))["conversations"]
    assert (conversation["events"], conversation["cost"]) == (1, conversation["plain_cost"])


@pytest.mark.parametrize(("status", "tries"), [(400, 2), (429, 1), (500, 1)])
def test_a_refusal_that_is_not_ours_keeps_the_view(status, tries, proxy, provider):
    agent, first = compacted(proxy, provider)
    provider.script = lambda seen: Refuse(status)
    assert agent.step().fork().ask(proxy.url).status_code == status
    assert len(provider.seen) == 1 + tries
    provider.script, provider.seen = lambda seen: Say("Fine."), []
    assert send(agent, proxy, provider).cached == first.tokens


def test_if_compaction_raises_the_request_goes_without_it(proxy, provider, monkeypatch):
    agent, first = compacted(proxy, provider)
    monkeypatch.setattr(lookahead, "compact_to_target", lambda *_, **__: 1 / 0)
    assert send(agent.grow(1, lines=300), proxy, provider).cached == first.tokens
    other = Agent(task="Another task.").grow(12)
    body = other.body
    assert send(other, proxy, provider).body == body
    assert list(proxy.totals.events.values()) == [2]


def test_if_compaction_is_late_the_original_goes(provider, start, monkeypatch):
    has_answered = threading.Event()
    monkeypatch.setattr(lookahead, "compact_to_target", lambda *_, **__: has_answered.wait(60))
    proxy = start(provider.url, replace(SMALL, deadline=0.05))
    assert HEADER not in send(Agent().grow(12), proxy, provider).text
    has_answered.set()
    assert "late" in next(iter(proxy.totals.events))


def test_words_that_cannot_fit_and_a_lost_database_stop_no_request(proxy, provider):
    long = Agent(task=listing("rule", 400)).grow(3)
    assert HEADER not in send(long, proxy, provider).text
    proxy.state.close()
    assert HEADER not in send(Agent().grow(12), proxy, provider).text
    assert len(proxy.totals.events) >= 2


def test_a_model_writes_notes_ahead_of_the_compaction(provider, start):
    provider.thinks, note = False, "In all, part1_0 handled 0 orders in a row."
    with ScriptedProvider(lambda seen: Say(note)) as writer:
        policy = replace(SMALL, trigger=16_000, target=9000)
        proxy, agent = start(provider.url, policy, model=f"big@{writer.url}/v1"), Agent().grow(30)
        send(agent, proxy, provider)
        [draft] = proxy.session.lookahead._drafts.values()
        while not draft.written.notes:
            time.sleep(0.01)
    assert note in send(agent.grow(22), proxy, provider).text
    assert not [seen for seen in writer.seen if KEY in str(seen.headers)]


def test_odd_text_survives(proxy, provider):
    agent = Agent("chat", task="Größe 漢字 \U0001f600 \u2028.").grow(12)
    seen = send(agent, proxy, provider)
    assert seen.messages[1] == agent.messages[0]
    assert count_tokens(seen.body) <= SMALL.target


def test_state_expires_and_only_when_unused(provider, proxy):
    _, seen = compacted(proxy, provider)
    (proxy.state.omitted / "not-ours").mkdir()
    proxy.state.expire()
    assert folder_of(seen).is_dir()
    proxy.state.keep_days = 0
    proxy.state.expire()
    assert [path.name for path in proxy.state.omitted.iterdir()] == ["not-ours"]
    assert "Never touch" not in str(proxy.state.database.run("SELECT * FROM checkpoints, requests"))


def test_state_of_a_later_release_is_refused_and_damaged_state_is_set_aside(tmp_path):
    FolderStore(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "threads.db")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(InputError, match="Upgrade Orchestra"):
        FolderStore(tmp_path)
    (tmp_path / "threads.db").write_bytes(b"not a database" * 100)
    FolderStore(tmp_path).close()
    assert (tmp_path / "threads.damaged").read_bytes().startswith(b"not a database")
