"""Stored runs, shaped for the list and the waterfall."""

from __future__ import annotations

import heapq
import json
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from orchestra.tracing import schema, unended
from orchestra.tracing.critical_path import critical_path, explain, own_times
from orchestra.tracing.step import Step
from orchestra.tracing.store import RunFilter, TraceStore

MOST_STEPS = 1000
_RUNS_IN_MEDIAN = range(5, 1001)
_LATE_SPAN_SECONDS = 10  # other processes' parts of a trace may arrive this long after its end
_UNENDED = ("running", "interrupted")
_CONDITIONS = {
    "all": "1",
    "failed": "{status} IN ('error', 'timeout', 'interrupted')",
    "escalated": "runs.escalations > 0",
    "running": "{status} = 'running'",
}
_CALLS = "FROM steps WHERE run_id = runs.id AND kind = 'agent' AND steps.name = ?"


@dataclass(frozen=True, kw_only=True)
class Selection(RunFilter):
    only: str = "all"
    agent: str = ""
    """The exact name of an agent that the run called. "Slowest" then goes by that call."""

    def sql(self) -> tuple[str, list[object]]:
        condition, values = super().sql()
        condition += f" AND {_CONDITIONS[self.only].format(status=unended.status_sql())}"
        if self.agent:
            condition += f" AND (runs.name = ? OR EXISTS (SELECT 1 {_CALLS}))"
            values += [schema.storable(self.agent)] * 2
        return condition, values

    def slowness_sql(self) -> tuple[str, list[object]]:
        whole, values = super().slowness_sql()
        if not self.agent:
            return whole, values
        longest = f"(SELECT max(steps.duration_ns) {_CALLS})"
        return f"coalesce({longest}, {whole})", [schema.storable(self.agent), *values]


def find(
    store: TraceStore, where: Selection, slowest_first: bool, limit: int, offset: int = 0
) -> dict[str, Any]:
    runs = store.runs(where, limit=limit, offset=offset, slowest_first=slowest_first)
    return {"total": store.count(where), "runs": [asdict(run) for run in runs]}


def describe(store: TraceStore, run_id: str) -> dict[str, Any] | None:
    root = store.tree(run_id, outline=True)
    if root is None:
        return None
    steps, critical, (phases, culprit) = (
        list(root),
        critical_path(root),
        explain(root, own_times(root)),
    )
    depths = _most_telling(steps, critical)
    attributes = _attributes(store, root, depths)
    open_steps = [step for step in steps if step.status in _UNENDED and step in critical]
    awaited = open_steps[-1] if open_steps else None
    return {
        "id": root.span_id,
        "trace_id": root.trace_id,
        "name": root.name,
        "start": root.start_ns / 1e9,
        "duration": root.duration,
        "status": root.status,
        "error": root.error,
        "error_message": attributes.get(root.span_id, {}).get("error"),
        "is_final": root.status not in _UNENDED
        and time.time() - root.end_ns / 1e9 > _LATE_SPAN_SECONDS,
        "step_count": len(steps),
        "failure_count": sum(step.has_failed for step in steps),
        "escalations": sum(step.kind == "fallback" for step in steps),
        **_work(store, steps),
        "median": _median_duration(store, root.name),
        "previous": _previous_run(store, root),
        "phases": phases,
        "culprit": culprit.label,
        "awaited": awaited
        and {"id": awaited.span_id, "name": awaited.label, "duration": awaited.duration},
        "steps": [
            {
                "id": step.span_id,
                "name": step.label,
                "depth": depths[step],
                "start": (step.start_ns - root.start_ns) / 1e9,
                "duration": step.duration,
                "status": step.status,
                "critical": step in critical,
                "rung": attributes.get(step.span_id, {}).get("rung"),
                # A parent's phases are its children's, which their own bars show in place.
                "phases": {name: seconds for name, seconds in step.phases.items() if seconds}
                if step.kind == "fallback" or not step.children
                else {},
            }
            for step in steps
            if step in depths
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


def _most_telling(steps: list[Step], critical: set[Step]) -> dict[Step, int]:
    """The steps to show, each with its depth and so with its parents.

    Failures come first, in up to half of the room; then the critical path; then the longest.
    """
    root, parents = steps[0], {child: step for step in steps for child in step.children}
    depths = {root: 0}

    def show(step: Step | None) -> None:
        line = []
        while step is not None and step not in depths:
            line.append(step)
            step = parents.get(step)
        for step in reversed(line):
            if len(depths) < MOST_STEPS:
                depths[step] = depths[parents[step]] + 1

    for step in steps:
        if step.has_failed and len(depths) < MOST_STEPS // 2:
            show(step)
    for step in heapq.nlargest(MOST_STEPS, steps, key=lambda s: (s in critical, s.duration_ns)):
        show(step)
    return depths


def _attributes(store: TraceStore, root: Step, steps: Collection[Step]) -> dict[str, Any]:
    rows = store.query(
        "SELECT span_id, attributes FROM steps "
        "WHERE run_id IN (SELECT id FROM runs WHERE trace_id = ?) "
        "AND span_id IN (SELECT value FROM json_each(?)) AND attributes NOT NULL",
        [root.trace_id, json.dumps([step.span_id for step in steps])],
    )
    return {span_id: json.loads(text, parse_constant=str) for span_id, text in rows}


def _work(store: TraceStore, steps: list[Step]) -> dict[str, Any]:
    """What the models did. Below a remote call lies the server's record of the same tokens."""
    trace_id = steps[0].trace_id
    of_trace = {id for (id,) in store.query("SELECT id FROM runs WHERE trace_id = ?", [trace_id])}
    runs = [step.span_id for step in steps if step.span_id in of_trace]
    remote = {inner.span_id for step in steps if step.timings and step.children for inner in step}
    is_own = "run_id IN (SELECT value FROM json_each(?2))"
    sums = ", ".join(f"total({name}) FILTER (WHERE {is_own})" for name in schema.USAGE_COLUMNS)
    [(per_pass, batch_size, *totals)] = store.query(
        "SELECT total(output_tokens * (passes > 0)) / total(passes), avg(nullif(batch_size, 0)), "
        f"{sums} FROM steps WHERE run_id IN (SELECT value FROM json_each(?1)) "
        "AND coalesce(input_tokens, batch_size) NOT NULL",
        [json.dumps(runs), json.dumps([run for run in runs if run not in remote])],
    )
    usage = dict(zip(schema.USAGE_COLUMNS, totals, strict=True))
    return {"usage": usage, "tokens_per_pass": per_pass, "batch_size": batch_size}


def _previous_run(store: TraceStore, root: Step) -> str | None:
    rows = store.query(
        "SELECT id FROM runs WHERE name = ? AND status != 'running' AND start_ns < ? "
        "ORDER BY start_ns DESC LIMIT 1",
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
