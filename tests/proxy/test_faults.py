"""The proxy when its disk fills, its state is damaged or deleted, or a request is too large."""

import errno
import json
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from orchestra.server.dashboard import savings
from orchestra.tracing.store import TraceStore
from orchestra_agents.coding.session import (
    FolderStore,
    MemoryStore,
    folder_store,
    lookahead,
    session,
)
from tests.integration.scripted_provider import Refuse, Say
from tests.proxy.agents import Agent, listing
from tests.proxy.conftest import SMALL
from tests.proxy.test_threads import HEADER, compacted, folder_of, send


def test_on_a_full_disk_the_standing_compaction_stays_in_use(proxy, provider, monkeypatch):
    agent, first = compacted(proxy, provider)
    run = proxy.state.database.run

    def only_reads(sql, *values):
        if not sql.startswith("SELECT"):
            raise sqlite3.OperationalError("database or disk is full")
        return run(sql, *values)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(proxy.state.database, "run", only_reads)
        patch.setattr(folder_store.tempfile, "mkstemp", full)
        for _ in range(12):
            before = provider.seen[-1]
            assert send(agent.step(), proxy, provider).cached == before.tokens
        send(Agent(task="Another task.").grow(12), proxy, provider)
    assert list(proxy.state.omitted.iterdir()) == [folder_of(first)]
    assert proxy.totals.requests == 14 and "disk is full" in str(proxy.totals.events)
    assert send(agent.grow(4), proxy, provider).tokens < SMALL.trigger


def test_damage_inside_the_database_is_set_aside_named_and_expires(provider, proxy_for, tmp_path):
    with proxy_for(provider.url) as proxy:
        compacted(proxy, provider)
    with (tmp_path / "state" / "threads.db").open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    with proxy_for(provider.url) as proxy:
        compacted(proxy, provider)
        damaged = proxy.state.folder / "threads.damaged"
        assert str(damaged) in str(proxy.totals.events)
        proxy.state.expire()
        os.utime(damaged, (0, 0))
        proxy.state.expire()
        assert not damaged.exists()


@pytest.mark.parametrize("name", ["omitted", "."])
def test_deleted_state_is_rebuilt_and_private(name, provider, proxy_for):
    with proxy_for(provider.url) as proxy:
        agent, first = compacted(proxy, provider)
        shutil.rmtree(proxy.state.folder / name)
        second = send(agent.step(lines=2), proxy, provider)
        assert second.cached == first.tokens
        assert listing("part2", 30) in (folder_of(second) / "2.txt").read_text()
        paths = [proxy.state.folder, *proxy.state.folder.rglob("*")]
        assert not [path for path in paths if path.stat().st_mode & 0o077]
    with proxy_for(provider.url) as proxy:
        assert send(agent.step(lines=2), proxy, provider).cached == second.tokens


def test_a_thread_has_one_file_for_each_omitted_step(proxy, provider):
    agent = Agent()
    for _ in range(6):
        send(agent.grow(10), proxy, provider)
    assert proxy.totals.compactions == 6
    assert 50 < len(list(proxy.state.omitted.glob("*/*"))) <= agent.steps


def test_late_work_is_taken_up_and_not_repeated(provider, start, monkeypatch):
    may_end, calls, real = threading.Event(), [], lookahead.compact_to_target

    def slow(*arguments, prepared, **options):
        calls.append(prepared)
        may_end.wait(60)
        return real(*arguments, prepared=prepared, **options)

    monkeypatch.setattr(lookahead, "compact_to_target", slow)
    proxy, agent = start(provider.url, replace(SMALL, deadline=1)), Agent().grow(12)
    for _ in range(2):
        assert HEADER not in send(agent, proxy, provider).text
    assert calls == [None]
    may_end.set()
    proxy.session.policy = SMALL
    assert HEADER in send(agent.step(lines=2), proxy, provider).text
    assert len(calls) == 2 and calls[1].results


def test_a_history_past_the_limit_is_neither_counted_nor_compacted(proxy, provider, monkeypatch):
    monkeypatch.setattr(session, "_COUNTED_CHARACTERS", 10_000)
    monkeypatch.setattr(session, "MAX_TOKENS", 20_000)
    agent = Agent().grow(3, lines=1000)
    body = agent.fork().body
    assert send(agent, proxy, provider).body == body
    assert "over the limit of 20,000" in str(proxy.totals.events)
    assert hash(listing("part2", 1000)) not in proxy.session.counter._recent


def test_a_rejected_compaction_is_not_counted_and_the_next_keeps_thinking(provider, proxy_for):
    def like_gemini(seen):
        steps = [text for text in map(json.dumps, seen.messages) if '"tool_use"' in text]
        return Say("Fine.") if all("signature" in step for step in steps) else Refuse(400)

    provider.thinks, provider.script, agent = False, like_gemini, Agent()
    with proxy_for(provider.url) as proxy:
        for compactions in (0, 1):
            agent.signature = "c2lnbmVk"
            assert (HEADER in send(agent.grow(12), proxy, provider).text) == compactions
            assert proxy.totals.compactions == compactions
    assert savings.summarize(TraceStore(proxy.traces))["totals"]["compactions"] == 1


def test_state_of_version_1_goes_on(provider, proxy_for, tmp_path):
    with proxy_for(provider.url) as proxy:
        agent, first = compacted(proxy, provider)
    new = {
        "checkpoint": ("through", "last_omitted", "folder"),
        "thread": ("latest", "compactions", "allowance"),
    }
    accounts = ("view", "whole", "prompt", "output", "growth", "our_growth", "returns")
    new["thread"] += tuple(f"account.{name}" for name in accounts)
    with closing(sqlite3.connect(tmp_path / "state" / "threads.db")) as database:
        for table, (column, names) in zip(("checkpoints", "requests"), new.items(), strict=True):
            paths = ", ".join(f"'$.{name}'" for name in names)
            database.execute(f"UPDATE {table} SET {column} = json_remove({column}, {paths})")
        database.executescript("DROP TABLE tips; DROP TABLE bills; PRAGMA user_version = 1")
    with closing(FolderStore(tmp_path / "state")) as store:
        store.expire()
    with proxy_for(provider.url) as proxy:
        assert send(agent.step(lines=2), proxy, provider).cached == first.tokens
        later = folder_of(send(agent.grow(12), proxy, provider))
        assert listing("part2", 30) in (later / "2.txt").read_text() and not proxy.totals.events


def test_an_unreadable_message_is_named_and_not_quoted():
    agent = Agent("chat").grow(12)
    agent.messages[2]["content"] = {"private": "words"}
    number = agent.body["messages"].index(agent.messages[2]) + 1
    plan, _ = session.Session(MemoryStore(""), SMALL).fit(session.ModelRequest.of(agent.body))
    assert plan.failure == (
        f"Compaction could not read the history: message {number} lacks a string or a list of "
        "objects as its 'content'."
    )
