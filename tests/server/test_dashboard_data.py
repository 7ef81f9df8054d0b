"""The figures behind the dashboard, on runs whose right answers are known."""

import pytest

from orchestra.server.dashboard import performance, runs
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
        {"queue": 6, "prefill": 1, "denoise": 1, "other": 2}
    )
    assert shown[slow.span_id]["critical"] and not shown[quick.span_id]["critical"]
    assert shown[slow.span_id]["phases"] == {"queue": 6, "prefill": 1, "denoise": 1}
    assert (run["tokens_per_pass"], run["batch_size"], run["culprit"]) == (2, 4, "chat small")
    assert runs.step_facts(store, root.trace_id, slow.span_id)["cached_tokens"] == 25
    assert runs.describe(store, "no such run") is None


def test_a_huge_run_keeps_its_failures_and_its_critical_path(store):
    crowd = [step("part", 0, 2) for _ in range(2 * runs.MOST_STEPS)]
    failed, last = step("failed", 0, 0.1, error="ValueError"), step("last", 3, 0.1)
    store.add(root := step("big", 0, 4, *crowd, failed, last))
    run = runs.describe(store, root.span_id)
    assert (len(run["steps"]), run["step_count"]) == (runs.MOST_STEPS, len(crowd) + 3)
    assert {"big", "failed", "last"} <= {step["name"] for step in run["steps"]}


def test_totals_percentiles_and_filters(store):
    for number in range(1, 21):
        store.add(step("summarizer", number, number, model_call(number, denoise=0.5)))
    hosted = model_call(0, name="big", denoise=1, passes=0, cost=0.25, batch_size=0)
    store.add(step("triage", 0, 1, step("unsure", 0, 1, hosted, kind="fallback")))
    store.add(step("triage", 0, 1, error="ValueError"))
    summary = performance.summarize(store, None)
    assert summary["totals"] == {
        "runs": 22,
        "tokens_per_pass": 2,
        "batch_size": 4,
        "cache_hits": 0.25,
        "escalations": 1,
        "cost": 0.25,
    }
    summarizer, triage = summary["agents"]
    assert (summarizer["p50"], summarizer["p95"], triage["failures"]) == (10, 19, 1)
    assert sum(point["calls"] for point in summarizer["series"] if point) == 20
    assert sum(bucket["runs"] for bucket in summary["series"]) == 22
    assert performance.summarize(store, 60)["totals"]["runs"] == 0
    for only, total in {"all": 2, "failed": 1, "escalated": 1}.items():
        where = runs.Selection(search="TRIAGE", only=only)
        assert runs.find(store, where, False, 10)["total"] == total
