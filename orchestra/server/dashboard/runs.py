"""Stored runs, shaped for the list and the waterfall."""

from __future__ import annotations

import heapq
import time
from dataclasses import asdict, dataclass
from statistics import fmean, median
from typing import Any

from orchestra.tracing import schema
from orchestra.tracing.critical_path import PHASES, critical_path, split_phases
from orchestra.tracing.step import Step
from orchestra.tracing.store import RunFilter, TraceStore

MOST_STEPS = 1000
_RUNS_IN_MEDIAN = range(5, 1001)
_LATE_SPAN_SECONDS = 10  # other processes' parts of a trace may arrive this long after its end
_CONDITIONS = {
    "all": "1",
    "failed": "runs.status IN ('error', 'timeout')",
    "escalated": "runs.escalations > 0",
}


@dataclass(frozen=True, kw_only=True)
class Selection(RunFilter):
    only: str = "all"

    def sql(self) -> tuple[str, list[object]]:
        condition, values = super().sql()
        return f"{condition} AND {_CONDITIONS[self.only]}", values


def find(store: TraceStore, where: Selection, slowest_first: bool, limit: int) -> dict[str, Any]:
    runs = store.runs(where, limit=limit, slowest_first=slowest_first)
    return {"total": store.count(where), "runs": [asdict(run) for run in runs]}


def describe(store: TraceStore, run_id: str) -> dict[str, Any] | None:
    root = store.tree(run_id)
    if root is None:
        return None
    steps, critical, phases, usage = list(root), critical_path(root), split_phases(root), root.usage
    depths = {root: 0}
    for step in steps:
        depths.update(dict.fromkeys(step.children, depths[step] + 1))
    shown = _most_telling(root, critical)
    batches = [s.timings.batch_size for s in steps if s.timings and s.timings.batch_size]
    counted = [step.own_usage for step in steps if step.own_usage and step.own_usage.passes]
    passes = sum(own.passes for own in counted)
    return {
        "id": root.span_id,
        "trace_id": root.trace_id,
        "name": root.name,
        "start": root.start_ns / 1e9,
        "duration": root.duration,
        "status": root.status,
        "error": root.error,
        "error_message": root.attributes.get("error"),
        "is_final": root.status != "running"
        and time.time() - root.end_ns / 1e9 > _LATE_SPAN_SECONDS,
        "step_count": len(steps),
        "escalations": sum(step.kind == "fallback" for step in steps),
        "usage": asdict(usage),
        "tokens_per_pass": sum(own.output_tokens for own in counted) / passes if passes else None,
        "batch_size": fmean(batches) if batches else None,
        "median": _median_duration(store, root.name),
        "phases": phases[root],
        "culprit": _culprit(root, critical, phases).label,
        "steps": [
            {
                "id": step.span_id,
                "name": step.label,
                "depth": depths[step],
                "start": (step.start_ns - root.start_ns) / 1e9,
                "duration": step.duration,
                "status": step.status,
                "critical": step in critical,
                "rung": step.attributes.get("rung"),
                # A parent's phases are its children's, which their own bars show in place.
                "phases": {
                    name: seconds
                    for name, seconds in phases[step].items()
                    if seconds and (step.kind == "fallback" or not step.children)
                },
            }
            for step in steps
            if step in shown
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


def _most_telling(root: Step, critical: set[Step]) -> set[Step]:
    """Failures first, then the critical path, then the longest. A step comes with its parents."""
    shown: set[Step] = set()
    frontier = [(False, False, 0, 0, root)]
    while frontier and len(shown) < MOST_STEPS:
        step = heapq.heappop(frontier)[-1]
        shown.add(step)
        for child in step.children:
            rank = (child.error is None, child not in critical, -child.duration_ns, id(child))
            heapq.heappush(frontier, (*rank, child))
    return shown


def _culprit(root: Step, critical: set[Step], phases: dict[Step, dict[str, float]]) -> Step:
    """The step that itself spent the most time in the run's longest phase."""
    phase = max(PHASES, key=phases[root].__getitem__)

    def own_time(step: Step) -> float:
        below = sum(phases[child][phase] for child in step.children if child in critical)
        return phases[step][phase] - below

    return max(critical, key=own_time)


def _median_duration(store: TraceStore, name: str) -> float | None:
    rows = store.query(
        "SELECT duration_ns FROM runs WHERE name = ? AND status = 'ok' "
        "ORDER BY start_ns DESC LIMIT ?",
        [name, _RUNS_IN_MEDIAN[-1]],
    )
    return median(row[0] for row in rows) / 1e9 if len(rows) in _RUNS_IN_MEDIAN else None
