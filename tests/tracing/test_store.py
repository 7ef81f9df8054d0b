import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import anyio
import pytest

from orchestra import InputError, Orchestra, agent
from orchestra.testing import Usage
from orchestra.tracing import unended
from orchestra.tracing.statistics import step_statistics
from orchestra.tracing.store import RunFilter, TraceStore

PRELUDE = """
import sys, anyio
from orchestra import Orchestra, agent

@agent
async def leaf(ctx, x): return x

@agent
async def chain(ctx, length):
    for number in range(length):
        await ctx.run(leaf, number)
        await anyio.sleep(0.001 if length > 10**6 else 0)
    return "done"

orchestra = Orchestra(None, store=sys.argv[1])
"""


def start(program, store):
    command = [sys.executable, "-c", PRELUDE + program, store.path]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def store(tmp_path):
    return TraceStore(tmp_path / "new folder ?#" / "traces.db")


def test_a_run_comes_back_as_it_was(run_triage, store):
    before = store.revision()
    result = run_triage(store=store.path)
    assert store.revision() != before
    for name in ("kind", "name", "start_ns", "end_ns", "error", "attributes", "usage", "phases"):
        stored = [getattr(step, name) for step in store.tree(result.id[:8])]
        assert stored == [getattr(step, name) for step in result.steps]
    (run,) = store.runs()
    assert (run.id, run.steps, run.escalations, run.usage) == (result.id, 6, 1, result.usage)
    assert store.path.stat().st_mode & 0o077 == 0


def test_nothing_is_written_unasked_or_by_reading(run_triage, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRA_DATA_DIR", str(tmp_path))
    run_triage()
    store = TraceStore()
    assert (store.runs(), store.tree(""), step_statistics(store)) == ([], None, [])
    assert not list(tmp_path.iterdir())
    run_triage(store=True)
    orchestra = Orchestra(None, store=True)
    orchestra.stop_keeping_runs()
    with orchestra:
        orchestra.run_sync(agent(lambda ctx, seconds: anyio.sleep(seconds)), 0)
    assert store.count() == 1


def test_filters(store, make_step):
    failed = make_step("Größe", 2100, 2200, status="error", error="KeyError")
    store.add(make_step("a", 1000, 1900), make_step("b", 2000, 2500, failed, status="error"))

    def names(**fields):
        return [run.name for run in store.runs(RunFilter(**fields))]

    assert names() == ["b", "a"]
    assert names(search="GRÖSSE keyerr") == names(status="error") == names(since=1.5) == ["b"]
    assert names(until=1.5) == names(name="a") == ["a"]
    assert names(search="%") == names(search="' OR 1 --") == names(search="\ud800") == []
    assert [run.name for run in store.runs(slowest_first=True, limit=1)] == ["a"]


def test_statistics(store, make_step):
    usage = Usage(output_tokens=4, passes=2)
    calls = [make_step("m", n, 2 * n, kind="chat", own_usage=usage) for n in range(1, 101)]
    lost = make_step("m", 0, 1, kind="chat", status="cancelled")
    store.add(make_step("root", 0, 200, *calls, *[lost] * 50))
    chat, root = step_statistics(store)
    assert (chat.label, chat.count, chat.p50, chat.p95) == ("chat m", 150, 0.05, 0.095)
    assert (chat.usage.output_tokens, root.usage) == (400, Usage())
    buckets = step_statistics(store, RunFilter(name="root"), bucket_seconds=0.06)
    counts = [(entry.bucket_start, entry.count) for entry in buckets if entry.kind == "chat"]
    assert counts == [(0, 109), (0.06, 41)]


def test_a_servers_run_is_grafted_under_its_caller_and_counted_once(run_triage, store):
    client = run_triage(store=store.path)
    call = client.steps.children[0].children[0]
    run_triage(f"00-{call.trace_id}-{call.span_id}-01", store=store.path)
    tree = store.tree(client.id)
    assert (len(list(tree)), tree.usage) == (12, client.usage)
    for where, calls in [(RunFilter(), 3), (RunFilter(search=client.id), 2)]:
        assert sum(e.usage.output_tokens for e in step_statistics(store, where)) == 6 * calls


def test_the_size_is_bounded_and_whole_runs_go_oldest_first(store, make_step):
    store.max_bytes = 200_000
    for number in range(60):
        store.add(make_step(str(number), 0, 1, *(make_step("x", 0, 1) for _ in range(100))))
    kept = sorted(int(run.name) for run in store.runs(limit=100))
    assert 10 < len(kept) < 30 and kept == list(range(kept[0], 60))
    assert store.query("SELECT count(*) FROM steps") == [(101 * len(kept),)]
    assert store.path.stat().st_size < 230_000


def test_processes_share_one_new_file(store):
    program = "for _ in range(20):\n    orchestra.run_sync(chain, 9)\n    orchestra.close()"
    processes = [start(program, store) for _ in range(3)]
    while any(process.poll() is None for process in processes):
        store.runs()
        time.sleep(0.02)
    assert [process.communicate() for process in processes] == [("", "")] * 3
    assert store.count(RunFilter(status="ok")) == 60
    assert store.query("SELECT count(*) FROM steps") == [(600,)]


def test_a_kill_leaves_the_steps_so_far(store, run_triage, monkeypatch):
    with start("orchestra.run_sync(chain, 10**9)", store) as process:
        while process.poll() is None and not store.query("SELECT 1 FROM steps LIMIT 1"):
            time.sleep(0.05)
        process.kill()
    assert store.query("PRAGMA integrity_check") == [("ok",)]
    monkeypatch.setattr(unended, "SILENCE_SECONDS", 3600)
    tree = store.tree("")
    assert tree.status == "running" and tree.children[0].status == "ok"
    assert "unfinished" in str(tree)
    monkeypatch.setattr(unended, "SILENCE_SECONDS", 0)
    run_triage(store=store.path)
    assert [run.status for run in store.runs()] == ["ok", "interrupted"]


def test_a_full_disk_fails_no_run_and_writing_resumes(store):
    program = """
import resource
roomy = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, roomy[1]))
for _ in range(2):
    print(orchestra.run_sync(chain, 3000).output)
    orchestra.close()
resource.setrlimit(resource.RLIMIT_FSIZE, roomy)
orchestra.run_sync(leaf, 1)  # and is never closed
"""
    output, warnings = start(program, store).communicate()
    assert output.split() == ["done", "done"]
    assert warnings.count("\n") == 1 and "not being kept" in warnings
    assert store.runs()[0].name == "leaf"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "not a database"),
        ("CREATE TABLE notes (text)", "another program"),
        ("PRAGMA application_id = 0x4F524348; PRAGMA user_version = 99", "version 99"),
    ],
)
def test_other_files_are_left_alone(run_triage, tmp_path, caplog, script, message):
    path = tmp_path / "other.db"
    if script is None:
        path.write_text("A letter. " * 100)
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    before = path.read_bytes()
    assert run_triage(store=path).ok
    assert message in caplog.text
    with pytest.raises(InputError, match=message):
        TraceStore(path).runs()
    assert path.read_bytes() == before


def test_a_file_of_version_1_still_opens(tmp_path, request):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((request.path.parent / "store_version_1.sql").read_text())
    store = TraceStore(tmp_path / "old.db")
    (run,) = store.runs()
    assert store.tree(run.id).usage == run.usage == Usage(input_tokens=2, output_tokens=1)
