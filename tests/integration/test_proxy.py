"""The real Claude Code, Codex and opencode through the proxy. No real provider is called."""

import json
import re
import subprocess
import sys
from itertools import pairwise

import pytest

from orchestra.server.dashboard import savings
from orchestra.tracing.store import TraceStore
from tests import manual
from tests.integration.coding_agents import CLIENTS, KEY, Client, loopback_only
from tests.integration.scripted_provider import Call, Cut, Refuse, Say, ScriptedProvider, Shell
from tests.integration.steering import steered
from tests.proxy.agents import listing

ORCHESTRA = [sys.executable, "-c", "from orchestra.cli import main; main()"]
LIMITS = ["--trigger", "20000", "--target", "12000"]
TASK = "Print every part file. Never touch vendor/."
ERRAND = "Print the spare files, and report."
INTERJECTION = "One more thing: keep the totals in euros."
HEADER = "[Compacted history"
PORT = "8787"  # in a network namespace of our own

pytestmark = [pytest.mark.parametrize("name", CLIENTS), pytest.mark.timeout(900)]


@pytest.fixture
def provider():
    with loopback_only(), ScriptedProvider(thinks=True) as provider:
        yield provider


def set_up(name, folder, url):
    client = Client(name, folder, url)
    for number in range(70):
        (client.work / f"part{number}.txt").write_text(listing(f"part{number}", 100))
    return client


def follow(provider, main, errand=()):
    """Each script is a generator that is sent its thread's requests. Gives those, by thread."""
    threads = {TASK: [], ERRAND: []}
    scripts = {TASK: main, ERRAND: errand}

    def answer(seen):
        given = [m for m in seen.messages if m.get("role") == "user" or "recipient" in m]
        task = next((task for task in threads if task in json.dumps(given)), None)
        if not seen.shell:
            return Say("A title")
        assert task, "The agent has lost its task."
        threads[task].append(seen)
        return scripts[task].send(seen if len(threads[task]) > 1 else None)

    provider.script = answer
    return threads[TASK], threads[ERRAND]


def print_parts(first, stop):
    for number in range(first, stop):
        seen = yield Shell(f"cat part{number}.txt")
    return seen


def delegate(name):
    task = {"description": "Print spares", "prompt": ERRAND}
    if name == "claude":
        yield Call("Agent", task | {"subagent_type": "general-purpose", "run_in_background": False})
    elif name == "opencode":
        yield Call("task", task | {"subagent_type": "general"})
    else:
        task = {"task_name": "spares", "message": ERRAND, "fork_turns": "none"}
        yield Call("spawn_agent", task, "collaboration")
        yield Call("wait_agent", {"timeout_ms": 600_000}, "collaboration")


def recall(name, seen, step):
    """With the tool that the agent has for reading files, under its usual permissions."""
    path = re.search(r"read (\S+)/N\.txt", seen.text)[1] + f"/{step}.txt"
    if name == "codex":
        return Shell(f"cat {path}")
    return (
        Call("Read", {"file_path": path}) if name == "claude" else Call("read", {"filePath": path})
    )


def assert_the_cache_breaks_only_at_compactions(thread):
    answered = [seen for seen in thread if not isinstance(seen.reply, Refuse)]
    headers = [re.findall(r"\[Compacted history.*?N\.txt", seen.text) for seen in answered]
    assert headers[-1]
    for (earlier, old), (later, new) in pairwise(zip(answered, headers, strict=True)):
        assert later.cached >= earlier.tokens or new != old
    assert len({str(header) for header in headers}) <= 2 + len(answered) // 4


def test_sixty_turns_with_a_sub_agent_an_interjection_faults_and_a_kill(name, provider, tmp_path):
    client, state = set_up(name, tmp_path, f"http://127.0.0.1:{PORT}"), tmp_path / "state"
    command = [*ORCHESTRA, "proxy", "--port", PORT, "--upstream", provider.url, "--state", state]
    command += ["--input-price", "3", "--cache-read-price", "0.3", "--output-price", "15"]
    proxies = []

    def start_proxy():
        process = subprocess.Popen([*command, *LIMITS], env=client.env, stderr=subprocess.PIPE)
        proxies.append(process)
        assert b"Relaying" in process.stderr.readline()

    def main():
        yield from print_parts(0, 18)
        yield Refuse(429)
        yield from print_parts(18, 22)
        session.interject(INTERJECTION)
        yield from print_parts(22, 30)
        yield from delegate(name)
        yield from print_parts(30, 38)
        yield Cut(Shell("echo never"))
        yield from print_parts(38, 46)
        proxies[-1].kill()  # with this request in flight
        proxies[-1].wait()
        start_proxy()
        yield Refuse(500)
        yield from print_parts(46, 60)
        yield Say("DONE")

    def errand():
        yield from print_parts(50, 68)
        yield Say("The spares are printed.")

    turns, errands = follow(provider, main(), errand())
    try:
        start_proxy()
        with steered(client) as session:
            assert session.run(TASK) == "DONE"
    finally:
        for process in proxies:
            process.terminate()
            _, report = process.communicate()
    assert not provider.faults and len(turns) > 60 and len(errands) == 19
    assert_the_cache_breaks_only_at_compactions(turns)
    assert_the_cache_breaks_only_at_compactions(errands)
    assert all(INTERJECTION in seen.text for seen in turns[30:])
    assert "The spares are printed." in turns[-1].text or name != "codex"  # others' is a result
    assert "part22_50 " not in turns[-1].text and "part59_99 " in turns[-1].text
    assert all(KEY in str(seen.headers) for seen in provider.seen)
    assert not [path for path in state.rglob("*.*") if KEY.encode() in path.read_bytes()]
    totals = savings.summarize(TraceStore(state / "traces.db"))["totals"]
    assert totals["events"] == 0 and totals["cost"] < 0.9 * totals["plain_cost"]
    assert b"that saved" in report


def test_wrap_lets_the_agent_recall_and_resume_and_edits_no_file(name, provider, tmp_path):
    client = set_up(name, tmp_path, provider.url)
    if name == "claude":  # in its settings, which outrank the environment
        settings = json.loads(client.config.read_text())
        settings["env"] = {"ANTHROPIC_BASE_URL": client.env.pop("ANTHROPIC_BASE_URL")}
        client.config.write_text(json.dumps(settings))
    settings = client.config.read_bytes()

    def main():
        seen = yield from print_parts(1, 19)
        assert HEADER in seen.text and "part2_50 " not in seen.text
        seen = yield recall(name, seen, 2)
        assert "part2_50 " in seen.text
        yield Say("DONE")
        yield Say("RESUMED")

    turns, _ = follow(provider, main())
    wrap = [*ORCHESTRA, "wrap", name, *LIMITS, "--"]
    first = client.run(TASK, launcher=wrap)
    assert (provider.faults, first.returncode, first.stdout.strip()) == ([], 0, "DONE")
    assert "1 turn spent going back" in first.stderr
    assert ("in place of $" in first.stderr) == (name != "opencode")  # whose model is made up
    assert re.search(r"orchestra: \d+ requests, \d compactions?: [\d,]+ tokens sent", first.stderr)
    again = ["resume", "--last"] if name == "codex" else ["--continue"]
    second = client.run("And now?", *again, launcher=wrap)
    assert (provider.faults, second.returncode, second.stdout.strip()) == ([], 0, "RESUMED")
    assert_the_cache_breaks_only_at_compactions(turns)
    assert "0 compactions" in second.stderr or turns[-2].tokens > 19_000
    assert client.config.read_bytes() == settings


def test_a_change_of_effort_outlasts_the_compactions(name, provider, tmp_path):
    client = set_up(name, tmp_path, provider.url)
    if name == "opencode":
        settings = json.loads(client.config.read_text())
        variants = {level: {"reasoningEffort": level} for level in ("low", "high")}
        settings["provider"]["scripted"]["models"]["scripted"]["variants"] = variants
        client.config.write_text(json.dumps(settings))

    def effort(level):
        if name == "codex":
            return ["-c", f"model_reasoning_effort={level}"]
        return ["--effort" if name == "claude" else "--variant", level]

    def efforts(seen):
        """Wherever the client sets it, in order."""
        plain = {key: value for key, value in seen.body.items() if key != "client_metadata"}
        return re.findall(r'"(?:reasoning_)?effort": "(\w+)"', json.dumps(plain))

    def main():
        yield from print_parts(0, 2)
        yield Say("DONE")
        yield from print_parts(2, 24)
        yield Say("RESUMED")

    turns, _ = follow(provider, main())
    wrap = [*ORCHESTRA, "wrap", name, *LIMITS, "--"]
    client.run(TASK, *effort("low"), launcher=wrap)
    again = ["resume", "--last"] if name == "codex" else ["--continue"]
    second = client.run("Go on.", *effort("high"), *again, launcher=wrap)
    assert (provider.faults, second.stdout.strip()) == ([], "RESUMED")
    assert HEADER in turns[-1].text and HEADER not in turns[3].text
    assert "high" in efforts(turns[3]) and efforts(turns[-1]) == efforts(turns[3])


def test_the_estimate_is_within_two_points_of_the_bill(name, provider, tmp_path):
    def main():
        yield from print_parts(0, 40)
        yield Say("DONE")

    def bill(folder, launcher):
        provider.cache.prefixes.clear()
        turns, _ = follow(provider, main())
        finished = set_up(name, tmp_path / folder, provider.url).run(TASK, launcher=launcher)
        write = 1.25 if name == "claude" else 1  # only Messages replies report writes
        costs = (0.05 * s.cached + write * (s.tokens - s.cached) + 5 * 20 for s in turns)
        return sum(costs), finished.stderr

    plain, _ = bill("a", None)
    paid, report = bill("b", [*ORCHESTRA, "wrap", name, *LIMITS, "--"])
    verdict, share = re.search(r"(saved|lost) an estimated ([\d.]+)%", report).groups()
    estimate = float(share) * (1 if verdict == "saved" else -1)
    assert estimate == pytest.approx(100 * (1 - paid / plain), abs=2)


def test_wrap_ends_with_the_words_that_the_tutorial_shows(name, provider, tmp_path):
    if name != "claude":
        pytest.skip("The tutorial shows Claude Code.")

    def main():
        yield from print_parts(0, 60)
        yield Say("DONE")

    def wording(report):
        return manual.words(re.sub(r"(?<=conversation) \S+|(?<=compaction)s", "", report))

    follow(provider, main())
    client = set_up(name, tmp_path, provider.url)
    report = client.run(TASK, launcher=[*ORCHESTRA, "wrap", name, "--"]).stderr
    tutorial = (manual.ROOT / "docs/tutorials/coding-agent.md").read_text("utf-8")
    shown = "\n".join(re.findall(r"^orchestra: .*", tutorial, re.MULTILINE))
    assert "saved an estimated" in report and wording(report) == wording(shown)
