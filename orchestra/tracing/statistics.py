"""Percentiles and totals over the stored steps."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestra.tracing import unended
from orchestra.tracing.critical_path import MODEL_PHASES
from orchestra.tracing.schema import USAGE_COLUMNS
from orchestra.tracing.step import Kind, Step, label
from orchestra.tracing.store import ALL_RUNS, RunFilter, TraceStore
from orchestra_engine.completion import Usage

_COUNTS = [column for column in USAGE_COLUMNS if column != "cost"]
_NO_WORK = (None, 0, 0, *[0.0] * (len(_COUNTS) + len(MODEL_PHASES)))


@dataclass(frozen=True, kw_only=True)
class StepStatistics:
    """All the steps of one kind and name. Times are in seconds."""

    kind: Kind
    name: str
    bucket_start: float | None
    """Seconds since the epoch, where the steps were split by time."""
    count: int
    failures: int
    """Errors, timeouts, and steps that were open when their process was killed."""
    p50: float
    p95: float
    """Like `p50`, it covers only steps that succeeded, failed or timed out. 0 if there are none."""
    total: float
    usage: Usage
    """The steps' own usage.

    If both ends of a remote call are covered, its tokens count only at the server's end.
    """
    phases: dict[str, float]
    """The total time in each phase, for calls to models."""
    batch_size: float | None
    """The mean batch size, if the model reports it."""
    batched: int = 0
    """How many calls `batch_size` is the mean of."""
    passed_tokens: int = 0
    """The output tokens of the calls that report passes."""
    running: int = 0
    """How many of the `count` steps are still open."""
    waiting: int = 0
    interrupted: int = 0
    longest_unended: float = 0.0
    """The time so far of the oldest step that is running or was interrupted."""

    @classmethod
    def of_nothing(cls, kind: Kind, name: str) -> StepStatistics:
        return _statistics((kind, name, None, 0, 0, 0, 0.0, 0, "[]"), _NO_WORK, None)

    @property
    def label(self) -> str:
        return label(self.kind, self.name)


def step_statistics(
    store: TraceStore,
    where: RunFilter = ALL_RUNS,
    *,
    bucket_seconds: float | None = None,
    period: tuple[float, float] | None = None,
) -> list[StepStatistics]:
    """Returns statistics for each kind and name of step, the greatest total time first.

    With `bucket_seconds`, each has one entry for each time bucket, and the oldest come first.

    `period` keeps the steps that began between two moments, and those that were open by then.
    """
    of_runs, values = where.sql()
    first, last = (round(1e9 * moment) for moment in period) if period else (0, 2**63 - 1)
    of_steps = f"{_steps_condition(where)} AND start_ns >= {first} AND start_ns < {last}"
    bucket_ns = min(max(round(bucket_seconds * 1e9), 1), 2**62) if bucket_seconds else None
    select = "SELECT kind, name, start_ns / ? AS bucket"
    rows = store.query(
        f"{select}, count(*), sum(status IN {unended.FAILED}), total(duration_ns), "
        "total(cost), sum(status = 'waiting'), json_group_array(duration_ns) "
        "FILTER (WHERE status IN ('ok', 'error', 'timeout')) "
        f"FROM steps WHERE {of_steps} GROUP BY kind, name, bucket",
        [bucket_ns, *values],
    )
    totals = ", ".join(f"total({column})" for column in (*_COUNTS, *MODEL_PHASES))
    work = store.query(
        f"{select}, avg(nullif(batch_size, 0)), count(nullif(batch_size, 0)), "
        f"total(output_tokens * (passes > 0)), {totals} FROM steps "
        f"WHERE kind IN ('chat', 'read') AND {of_steps} AND span_id NOT IN "
        f"(SELECT parent_id FROM runs WHERE parent_id IS NOT NULL AND {of_runs}) "
        "GROUP BY kind, name, bucket",
        [bucket_ns, *values, *values],
    )
    work_by_group = {row[:3]: row[3:] for row in work}
    found = {
        row[:3]: _statistics(row, work_by_group.get(row[:3], _NO_WORK), bucket_ns) for row in rows
    }
    open_steps: dict[tuple[Any, ...], list[Step]] = defaultdict(list)
    for step in _unended_steps(store, where):
        if step.start_ns < last and step.end_ns >= first:
            bucket = bucket_ns and max(step.start_ns, first) // bucket_ns
            open_steps[step.kind, step.name, bucket].append(step)
    for group, steps in open_steps.items():
        ended = found.get(group) or _statistics(
            (*group, 0, 0, 0, 0.0, 0, "[]"), _NO_WORK, bucket_ns
        )
        found[group] = _with_unended(ended, steps)
    return sorted(found.values(), key=lambda entry: (entry.bucket_start or 0, -entry.total))


def total_usage(store: TraceStore, where: RunFilter = ALL_RUNS) -> dict[tuple[str, str], Usage]:
    """Returns, by kind and name, the usage of those steps and of all the steps below them.

    A call counts once for each name above it, even where an agent calls itself.
    """
    of_steps, values = _steps_condition(where), where.sql()[1]
    sums = ", ".join(f"total({column})" for column in USAGE_COLUMNS)
    calls = store.query(
        f"SELECT parent_id, kind, name, {sums} FROM steps "
        f"WHERE input_tokens NOT NULL AND {of_steps} GROUP BY 1, 2, 3",
        values,
    )
    parents = {
        row[0]: row[1:]
        for row in store.query(
            "SELECT span_id, parent_id, kind, name, input_tokens NOT NULL FROM steps "
            f"WHERE {of_steps} AND span_id IN (SELECT parent_id FROM steps WHERE {of_steps})",
            values * 2,
        )
    }
    amounts: dict[tuple[str, str], list[Sequence[float]]] = defaultdict(list)
    for parent_id, kind, name, *amount in calls:
        groups, seen = {(kind, name)}, set()
        while parent_id in parents and parent_id not in seen:  # received spans may form a loop
            seen.add(parent_id)
            parent_id, kind, name, is_call = parents[parent_id]
            if is_call:  # the client's end of a remote call, which has counted the same tokens
                groups.discard((kind, name))
                break
            groups.add((kind, name))
        for group in groups:
            amounts[group].append(amount)
    totals = {}
    for group, rows in amounts.items():
        summed = dict(zip(USAGE_COLUMNS, map(sum, zip(*rows, strict=True)), strict=True))
        totals[group] = Usage(**{name: int(summed[name]) for name in _COUNTS}, cost=summed["cost"])
    return totals


def pair_steps(
    before: Sequence[StepStatistics], after: Sequence[StepStatistics]
) -> list[tuple[StepStatistics | None, StepStatistics | None]]:
    old, new = ({(entry.kind, entry.name): entry for entry in side} for side in (before, after))
    return [(old.get(key), new.get(key)) for key in new | old]


def percentile(ordered: Sequence[float], fraction: float) -> float:
    """The percentile by nearest rank, so that it is always a value that was seen.

    It is 0 for no values.
    """
    return ordered[math.ceil(fraction * len(ordered)) - 1] if ordered else 0.0


def _steps_condition(where: RunFilter) -> str:
    """A condition on the table `steps`, which takes the parameters of `where.sql()`."""
    return "1" if where == ALL_RUNS else f"run_id IN (SELECT id FROM runs WHERE {where.sql()[0]})"


def _unended_steps(store: TraceStore, where: RunFilter) -> list[Step]:
    """The roots and open steps of the runs that are running or were interrupted."""
    condition, values = where.sql()
    rows = store.query(
        f"SELECT id, name, start_ns, {unended.duration_sql()}, {unended.status_sql()}, open_steps "
        f"FROM runs WHERE status = 'running' AND {condition}",
        values,
    )
    steps = []
    for id, name, start_ns, duration_ns, status, open_steps in rows:
        root = Step("agent", name, start_ns, span_id=id, duration_ns=duration_ns, status=status)
        steps += [root, *unended.decode_open_steps(open_steps, root)]
    return steps


def _with_unended(entry: StepStatistics, steps: Sequence[Step]) -> StepStatistics:
    interrupted = sum(step.status == "interrupted" for step in steps)
    return replace(
        entry,
        count=entry.count + len(steps),
        failures=entry.failures + interrupted,
        total=entry.total + sum(step.duration for step in steps),
        running=len(steps) - interrupted,
        interrupted=interrupted,
        longest_unended=max(step.duration for step in steps),
    )


def _statistics(row: Sequence[Any], work: Sequence[Any], bucket_ns: int | None) -> StepStatistics:
    kind, name, bucket, count, failures, total_ns, cost, waiting, listed = row
    batch_size, batched, passed_tokens, *totals = work
    durations = sorted(json.loads(listed))
    return StepStatistics(
        kind=kind,
        name=name,
        bucket_start=None if bucket_ns is None else bucket * bucket_ns / 1e9,
        count=count,
        failures=failures,
        waiting=waiting,
        p50=percentile(durations, 0.5) / 1e9,
        p95=percentile(durations, 0.95) / 1e9,
        total=total_ns / 1e9,
        usage=Usage(**dict(zip(_COUNTS, map(int, totals), strict=False)), cost=cost),
        phases=dict(zip(MODEL_PHASES, totals[len(_COUNTS) :], strict=True)),
        batch_size=batch_size,
        batched=batched,
        passed_tokens=int(passed_tokens),
    )
