"""The figures behind the dashboard, on runs whose right answers are known."""

import hashlib
import random
import re
import time
from pathlib import Path

import pytest

from orchestra.server.dashboard import comparison, files, performance, runs
from orchestra.server.dashboard.periods import Period
from orchestra.server.dashboard.significance import Sample, judge
from orchestra.tracing.store import TraceStore
from tests.server.samples import model_call, step


@pytest.fixture
def store(tmp_path):
    return TraceStore(tmp_path / "traces.db")


def test_a_run_is_explained_by_its_critical_path(store):
    quick = model_call(0, prefill=1, denoise=1)
    slow = model_call(0, queue=6, prefill=1, denoise=1)
    root = step("digest", 0, 10, quick, slow, step("merge", 8, 2, kind="code"))
    store.add(root)
    run = runs.describe(store, root.span_id)
    shown = {step["id"]: step for step in run["steps"]}
    assert {name: time for name, time in run["phases"].items() if time} == pytest.approx(
        {"queue": 6, "prefill": 1, "decode": 1, "other": 2}
    )
    assert shown[slow.span_id]["critical"] and not shown[quick.span_id]["critical"]
    assert shown[slow.span_id]["phases"] == {"queue": 6, "prefill": 1, "decode": 1}
    assert (run["tokens_per_pass"], run["batch_size"], run["culprit"]["name"]) == (
        2,
        4,
        "chat small",
    )
    assert runs.step_facts(store, root.trace_id, slow.span_id)["cached_tokens"] == 25
    assert runs.describe(store, "no such run") is None


def test_a_huge_run_keeps_its_failures_and_its_critical_path(store):
    crowd = [step("part", 0, 2) for _ in range(2 * runs.MAX_STEPS)]
    failed, last = step("failed", 0, 0.1, error="ValueError"), step("last", 3, 0.1)
    store.add(root := step("big", 0, 4, *crowd, failed, last))
    run = runs.describe(store, root.span_id)
    assert (len(run["steps"]), run["step_count"]) == (runs.MAX_STEPS, len(crowd) + 3)
    assert {"big", "failed", "last"} <= {step["name"] for step in run["steps"]}


def test_totals_percentiles_and_filters(store):
    for number in range(1, 21):
        store.add(step("summarizer", number, number, model_call(number, denoise=0.5)))
    hosted = model_call(0, name="big", denoise=1, passes=0, cost=0.25, batch_size=0)
    store.add(step("triage", 0, 1, step("unsure", 0, 1, hosted, kind="fallback")))
    store.add(step("triage", 0, 1, error="ValueError"))
    summary = performance.summarize(store)
    assert summary["totals"] == {
        "runs": 22,
        "failed": 1,
        "running": 0,
        "waiting": 0,
        "unpriced_calls": 0,
        "tokens_per_pass": 2,
        "batch_size": 4,
        "cache_hits": 0.25,
        "escalations": 1,
        "cost": 0.25,
    }
    triage, summarizer = summary["agents"]
    assert (summarizer["p50"], summarizer["p95"], triage["failures"]) == (10, 19, 1)
    assert sum(point["calls"] for point in summarizer["series"] if point) == 20
    assert sum(bucket["runs"] for bucket in summary["series"]) == 22
    assert performance.summarize(store, Period(time.time() - 60))["totals"]["runs"] == 0
    for only, total in {"all": 2, "failed": 1, "escalated": 1}.items():
        where = runs.RunSelection(search="TRIAGE", only=only)
        assert runs.find(store, where, False, 10)["total"] == total


def test_a_failure_below_steps_that_succeeded_is_shown_in_a_huge_run(store):
    crowd = [step("part", 0, 2) for _ in range(2 * runs.MAX_STEPS)]
    hidden = step("tolerant", 0, 0.1, step("inner", 0, 0.1, step("failed", 0, 0.1, error="Boom")))
    store.add(root := step("big", 0, 4, *crowd, hidden))
    shown = runs.describe(store, root.span_id)["steps"]
    assert [s["depth"] for s in shown if s["name"] in ("tolerant", "inner", "failed")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("ending", "first_ends", "blamed"),
    [
        ("cancelled", 4, "stuck"),
        ("cancelled", 4.99, "stuck"),
        ("ok", 3, "stuck"),
        ("ok", 4.99, "first"),
    ],
)
def test_a_cancelled_step_is_blamed_unless_it_lost_a_race(store, ending, first_ends, blamed):
    stuck = step("stuck", 0, 5)
    root = step("fan", 0, 5, step("first", 0, first_ends), stuck)
    root.status, stuck.status = ending, "cancelled"
    store.add(root)
    assert runs.describe(store, root.span_id)["culprit"]["name"] == blamed


def test_calls_with_no_passes_are_left_out_of_the_engines_figures(store):
    calls = [model_call(0, denoise=1), model_call(0, denoise=1, passes=0, batch_size=0)]
    store.add(step("digest", 0, 2, *calls, model_call(0, name="other", denoise=1, batch_size=2)))
    totals = performance.summarize(store)["totals"]
    assert (totals["tokens_per_pass"], totals["batch_size"]) == (2, 3)


def test_a_server_below_a_remote_call_is_not_counted_twice(store):
    remote, served = model_call(0, denoise=2), step("chat", 0, 2, model_call(0, denoise=2))
    root = step("digest", 0, 2, remote)
    served.parent_id = remote.span_id
    for below in served:
        below.trace_id = root.trace_id
    store.add(root, served)
    run = runs.describe(store, root.span_id)
    assert (run["step_count"], run["usage"]["output_tokens"]) == (4, 20)


@pytest.mark.parametrize("words", ["failed", "escalated", "chat small", "tool grep"])
def test_search_finds_what_the_pages_show(store, words):
    parts = (
        model_call(0, denoise=1),
        step("grep", 0, 1, kind="tool"),
        step("x", 0, 1, kind="fallback"),
    )
    store.add(step("digest", 0, 1, *parts, error="Boom"), step("plain", 0, 1))
    assert [run.name for run in store.runs(runs.RunSelection(search=words))] == ["digest"]


@pytest.mark.parametrize("seed", range(8))
def test_steps_own_times_add_up_to_the_runs(store, seed):
    draw = random.Random(seed)

    def tree(start, end, depth):
        spans = [sorted(draw.uniform(start, end) for _ in "ab") for _ in range(depth)]
        children = [tree(*span, depth - 1) for span in spans]
        return step(draw.choice("abcd"), start, end - start, *children)

    store.add(before := tree(0, 5, 4), after := tree(10, 19, 4))
    found = comparison.of_runs(store, before.span_id, after.span_id)
    for side, seconds in (("before", 5), ("after", 9)):
        assert sum(row[side]["own_time"] for row in found["steps"]) == pytest.approx(seconds)
    assert sum(row["time_share"] or 0 for row in found["steps"]) == pytest.approx(1)


def test_noise_is_seldom_called_worse_and_a_real_change_is():
    draw = random.Random(0)

    def verdicts(ratio):
        def sample(scale):
            return Sample.of([scale * draw.lognormvariate(0, 0.3) for _ in range(40)])

        return [judge(sample(1), sample(ratio), comparison.TIME_FLOORS) for _ in range(300)]

    assert verdicts(1).count("worse") <= 15 and verdicts(1.5).count("worse") >= 297
    assert judge(Sample.of([1] * 99), Sample.of([1] * 98 + [600])) == "unclear"


def test_the_served_libraries_are_as_published():
    folder = Path(files.__file__).parent / "static/vendor"
    listed = re.findall(
        r"\| (\S+\.mjs) \| (\w+) .* (\w{64}) \|", (folder / "README.md").read_text()
    )
    assert {name for name, _, _ in listed} == {path.name for path in folder.glob("*.mjs")}
    for name, package, digest in listed:
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == digest
        assert (folder / f"{package}-LICENSE.txt").exists()


def test_a_very_long_path_is_explained_as_a_short_one_is(store, monkeypatch):
    calls = [model_call(3 * n, queue=1, denoise=1 + (n == 7)) for n in range(20)]
    store.add(root := step("loop", 0, 60, *calls))
    short = runs.describe(store, root.span_id)
    monkeypatch.setattr(runs, "_LONG_PATH", 5)
    long = runs.describe(store, root.span_id)
    assert long["phases"] == pytest.approx({n: s for n, s in short["phases"].items() if s})
    assert long["culprit"] == short["culprit"] and long["culprit"]["id"] == calls[7].span_id
