"""Stored runs, shaped for the list and the waterfall."""

from __future__ import annotations

import gc
import heapq
import json
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from statistics import median
from typing import Any

from orchestra.tracing import schema, unended
from orchestra.tracing.critical_path import explain, own_phases, own_times
from orchestra.tracing.step import Step
from orchestra.tracing.store import RunFilter, TraceStore

MAX_STEPS = 1000
MAX_RUNS = 1000
_LONG_PATH = 10_000  # steps
_RUNS_IN_MEDIAN = range(5, 1001)
_LATE_SPAN_SECONDS = 10  # other processes' parts of a trace may arrive this long after its end
_CONDITIONS = {
    "all": "1",
    "failed": f"{{status}} IN {unended.FAILED}",
    "escalated": "runs.escalations > 0",
    "running": "{status} = 'running'",
    "waiting": "{status} = 'waiting'",
}
_CALLS = "FROM steps WHERE run_id = runs.id AND kind = 'agent' AND steps.name = ?"
_OPEN_CALLS = (
    "FROM json_each(runs.open_steps) "
    "WHERE json_extract(value, '$[2]') = 'agent' AND json_extract(value, '$[3]') = ?"
)


@dataclass(frozen=True, kw_only=True)
class RunSelection(RunFilter):
    only: str = "all"
    agent: str = ""
    """The exact name of an agent that the run called. "Slowest" then goes by that call."""

    def sql(self) -> tuple[str, list[object]]:
        condition, values = super().sql()
        condition += f" AND {_CONDITIONS[self.only].format(status=unended.status_sql())}"
        if self.agent:
            calls = f"EXISTS (SELECT 1 {_CALLS}) OR EXISTS (SELECT 1 {_OPEN_CALLS})"
            condition += f" AND (runs.name = ? OR {calls})"
            values += [schema.storable(self.agent)] * 3
        return condition, values

    def slowness_sql(self) -> tuple[str, list[object]]:
        whole, values = super().slowness_sql()
        if not self.agent:
            return whole, values
        ended = f"(SELECT max(steps.duration_ns) {_CALLS})"
        began = f"(SELECT min(json_extract(value, '$[4]')) {_OPEN_CALLS})"
        longest = f"max(coalesce({ended}, 0), coalesce(runs.seen_ns - {began}, 0))"
        names = [schema.storable(self.agent)] * 2
        return f"coalesce(nullif({longest}, 0), {whole})", [*names, *values]


def find(
    store: TraceStore,
    where: RunSelection,
    slowest_first: bool,
    limit: int,
    offset: int = 0,
    back_to: float | None = None,
) -> dict[str, Any]:
    if back_to is not None and not slowest_first:
        newer = store.count(replace(where, since=max(back_to - 1e-6, where.since or 0)))
        limit = min(max(limit, newer - offset), 2 * MAX_RUNS)
    runs = store.runs(where, limit=limit, offset=offset, slowest_first=slowest_first)
    failures = dict(
        store.query(
            "SELECT run_id, count(*) FROM steps WHERE run_id IN (SELECT value FROM json_each(?)) "
            f"AND status IN {unended.FAILED} GROUP BY run_id",
            [json.dumps([run.id for run in runs])],
        )
    )
    return {
        "total": store.count(where),
        "runs": [asdict(run) | {"failure_count": failures.get(run.id, 0)} for run in runs],
    }


@contextmanager
def without_collection() -> Iterator[None]:
    """Pauses the garbage collector.

    Steps form no cycles, yet making 100,000 of them sets off collections that triple the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_collection()
def describe(store: TraceStore, run_id: str, wanted: Collection[str] = ()) -> dict[str, Any] | None:
    """Returns a run's summary and the steps for its waterfall, or None if it is not stored.

    A large run shows only some steps, and those with the `wanted` ids are given priority.
    """
    root = store.tree(run_id, outline=True)
    if root is None:
        return None
    steps, critical = [root], own_times(root)
    for step in steps:
        steps += step.children
    phases, culprit = _explain(store, root, critical)

    parents = {child: step for step in steps if step.children for child in step.children}
    troubled = [step for step in steps if step.status != "ok"]
    failed = [step for step in troubled if step.status in unended.FAILED]
    open_leaves = _open_leaves(troubled, root, parents)
    awaited = min(open_leaves, key=attrgetter("start_ns"), default=None)
    ids = set(filter(None, wanted))
    named = [*(step for step in steps if step.span_id in ids)] if ids else []
    first = [step for step in (awaited, culprit) if step] + named + failed[: MAX_STEPS // 3]
    shown = _steps_to_show(steps, parents, first + open_leaves[: MAX_STEPS // 3], critical)
    store.read_details([*shown])
    kinds, is_whole = Counter(map(attrgetter("kind"), steps)), len(shown) == len(steps)
    usages = root.usage_by_step() if is_whole else {}
    return {
        "id": root.span_id,
        "trace_id": root.trace_id,
        "name": root.name,
        "start": root.start_ns / 1e9,
        "duration": root.duration,
        "status": root.status,
        "session": _session_of(store, root),
        "error": root.error,
        "error_message": root.attributes.get("error"),
        "is_final": root.status in unended.ENDED
        and time.time() - root.end_ns / 1e9 > _LATE_SPAN_SECONDS,
        "step_count": len(steps),
        "failure_count": len(failed),
        "unreported_calls": sum(step.kind in ("chat", "read") for step in troubled),
        "escalations": kinds["fallback"],
        **_work(store, steps),
        "median": _median_duration(store, root.name),
        "previous": _previous_run(store, root),
        "phases": phases,
        "culprit": _mention(culprit, parents),
        "awaited": awaited and _mention(awaited, parents) | {"others": len(open_leaves) - 1},
        "steps": [
            {
                "id": step.span_id,
                "kind": step.kind,
                "name": step.label,
                "depth": depth,
                "start": (step.start_ns - root.start_ns) / 1e9,
                "duration": step.duration,
                "status": step.status,
                "critical": step in critical,
                "remark": step.attributes.get("decision" if step.kind == "approval" else "rung"),
                "cost": usages[step].cost if is_whole else 0,
                "unpriced_calls": usages[step].unpriced_calls if is_whole else 0,
                # A parent's phases are its children's, which their own bars show in place.
                "phases": {n: s for n, s in (own_phases(step) or {}).items() if s > 1e-9},
            }
            for step, depth in _depth_first(root, shown)
        ],
    }


def step_facts(store: TraceStore, trace_id: str, span_id: str) -> dict[str, Any] | None:
    rows = store.query(
        f"SELECT {', '.join(schema.STEP_COLUMNS)} FROM steps "
        "WHERE run_id IN (SELECT id FROM runs WHERE trace_id = ?) AND span_id = ? LIMIT 1",
        [trace_id, span_id],
    )
    if not rows:
        return None
    step = schema.row_step(trace_id, rows[0])
    facts = {
        "error.type": step.error,
        **(asdict(step.own_usage) if step.own_usage else {}),
        "batch_size": step.timings and round(step.timings.batch_size, 2),
    }
    return {name: value for name, value in facts.items() if value} | step.attributes


def _explain(
    store: TraceStore, root: Step, critical: dict[Step, int]
) -> tuple[dict[str, float], Step]:
    """Returns the seconds in each phase, and the step that spent most in the longest phase.

    For a very long critical path, the phases are those that were stored as the run ended.
    """
    stored = _stored_phases(store, root) if len(critical) > _LONG_PATH else None
    if not stored:
        store.read_timings([step for step in critical if step.kind in ("chat", "read")])
        return explain(root, critical)
    longest = heapq.nlargest(MAX_STEPS, critical, key=critical.__getitem__)
    store.read_timings(longest)
    worst = max(stored, key=stored.__getitem__)

    def spent(step: Step) -> float:
        return (own_phases(step) or {"other": critical[step] / 1e9}).get(worst, 0.0)

    return stored, max(longest, key=spent)


def _stored_phases(store: TraceStore, root: Step) -> dict[str, float] | None:
    """Returns the phases that were stored as the run ended, or None where they may be wrong.

    They leave out other processes' parts of the trace, and earlier releases stored every model's
    writing as `denoise`.
    """
    rows = store.query("SELECT phases FROM runs WHERE trace_id = ?", [root.trace_id])
    phases = json.loads(rows[0][0]) if len(rows) == 1 else {}
    return None if "denoise" in phases else phases


def _open_leaves(steps: list[Step], root: Step, parents: Mapping[Step, Step]) -> list[Step]:
    """Returns the innermost steps that have the status of their run, if that has not ended."""
    still_open = [step for step in steps if step.status == root.status not in unended.ENDED]
    above = {parents.get(step) for step in still_open}
    return [step for step in still_open if step not in above]


def _mention(step: Step, parents: Mapping[Step, Step]) -> dict[str, Any]:
    """Returns a short description of a step, with the name of the nearest agent above it."""
    agent = parents.get(step)
    while agent and agent.kind != "agent":
        agent = parents.get(agent)
    return {
        "id": step.span_id,
        "name": step.label,
        "agent": agent and agent.name,
        "duration": step.duration,
        "status": step.status,
    }


def _steps_to_show(
    steps: list[Step], parents: Mapping[Step, Step], first: list[Step], critical: Collection[Step]
) -> set[Step]:
    """The steps to show, with their parents: `first`, then the critical path, then the longest."""
    if len(steps) <= MAX_STEPS:
        return set(steps)
    shown = {steps[0]}

    def show(some: list[Step]) -> None:
        for step in some:
            line = []
            while step not in shown:
                line.append(step)
                step = parents[step]
            shown.update(line[::-1][: MAX_STEPS - len(shown)])

    show(first)
    for group in (critical, steps):
        if len(shown) < MAX_STEPS:
            show(heapq.nlargest(MAX_STEPS, group, key=attrgetter("duration_ns")))
    return shown


def _depth_first(root: Step, shown: set[Step]) -> Iterator[tuple[Step, int]]:
    pending = [(root, 0)]
    while pending:
        step, depth = pending.pop()
        yield step, depth
        pending += [(child, depth + 1) for child in reversed(step.children) if child in shown]


def _work(store: TraceStore, steps: list[Step]) -> dict[str, Any]:
    """Totals the usage of a run's model calls, with their tokens per pass and mean batch size.

    Below a remote call lies the server's record of the same tokens, which `usage` leaves out.
    """
    trace_id = steps[0].trace_id
    of_trace = {id for (id,) in store.query("SELECT id FROM runs WHERE trace_id = ?", [trace_id])}
    runs = own_runs = [*of_trace]
    if len(of_trace) > 1:
        calls = [step for step in steps if step.children and step.kind in ("chat", "read")]
        remote = {inner.span_id for call in calls for inner in call}
        runs = [step.span_id for step in steps if step.span_id in of_trace]
        own_runs = [run for run in runs if run not in remote]
    sums = ", ".join(f"total({name})" for name in schema.USAGE_COLUMNS)
    rows = store.query(
        "SELECT run_id, total(output_tokens * (passes > 0)), total(passes), total(batch_size), "
        f"count(nullif(batch_size, 0)), {sums} FROM steps "
        "WHERE run_id IN (SELECT value FROM json_each(?)) AND kind IN ('chat', 'read') "
        "GROUP BY run_id",
        [json.dumps(runs)],
    )
    tokens, passes, batch_sizes, batched = (sum(row[at] for row in rows) for at in range(1, 5))
    own = [row[5:] for row in rows if row[0] in own_runs]
    return {
        "usage": {n: sum(row[at] for row in own) for at, n in enumerate(schema.USAGE_COLUMNS)},
        "tokens_per_pass": tokens / passes if passes else None,
        "batch_size": batch_sizes / batched if batched else None,
    }


def _session_of(store: TraceStore, root: Step) -> str | None:
    rows = store.query("SELECT session FROM runs WHERE id = ?", [root.span_id])
    return rows[0][0] if rows else None


def _previous_run(store: TraceStore, root: Step) -> str | None:
    rows = store.query(
        "SELECT id FROM runs WHERE name = ? AND start_ns < ? ORDER BY start_ns DESC LIMIT 1",
        [root.name, root.start_ns],
    )
    return rows[0][0] if rows else None


def _median_duration(store: TraceStore, name: str) -> float | None:
    rows = store.query(
        "SELECT duration_ns FROM runs WHERE name = ? AND status = 'ok' "
        "ORDER BY start_ns DESC LIMIT ?",
        [name, _RUNS_IN_MEDIAN[-1]],
    )
    return median(row[0] for row in rows) / 1e9 if len(rows) in _RUNS_IN_MEDIAN else None
