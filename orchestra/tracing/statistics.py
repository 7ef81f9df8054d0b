"""Percentiles and totals over the stored steps."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestra.tracing.critical_path import MODEL_PHASES
from orchestra.tracing.schema import USAGE_COLUMNS
from orchestra.tracing.step import Kind, label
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
    """Errors and timeouts."""
    p50: float
    p95: float
    """Cancelled steps were cut short, so the percentiles leave them out."""
    total: float
    usage: Usage
    """Their own. Where both ends of a remote call are covered, its tokens count at the server's."""
    phases: dict[str, float]
    """Totals, for calls to models."""
    batch_size: float | None
    """The mean, where the model says."""
    batched: int = 0
    """The calls that `batch_size` is the mean of."""
    passed_tokens: int = 0
    """The output tokens of the calls that report passes."""

    @property
    def label(self) -> str:
        return label(self.kind, self.name)


def step_statistics(
    store: TraceStore, where: RunFilter = ALL_RUNS, *, bucket_seconds: float | None = None
) -> list[StepStatistics]:
    """The greatest total time first; with `bucket_seconds`, one entry a bucket, oldest first."""
    of_runs, values = where.sql()
    of_steps = _steps_condition(where)
    bucket_ns = min(max(round(bucket_seconds * 1e9), 1), 2**62) if bucket_seconds else None
    select = "SELECT kind, name, start_ns / ? AS bucket"
    rows = store.query(
        f"{select}, count(*), sum(status IN ('error', 'timeout')), total(duration_ns), "
        "total(cost), json_group_array(duration_ns) FILTER (WHERE status != 'cancelled') "
        f"FROM steps WHERE {of_steps} "
        "GROUP BY kind, name, bucket ORDER BY bucket, total(duration_ns) DESC",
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
    return [_statistics(row, work_by_group.get(row[:3], _NO_WORK), bucket_ns) for row in rows]


def total_usage(store: TraceStore, where: RunFilter = ALL_RUNS) -> dict[tuple[str, str], Usage]:
    """By kind and name, the usage of those steps and of all below them.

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
    """By nearest rank, so that it is always a value that was seen. 0 of nothing."""
    return ordered[math.ceil(fraction * len(ordered)) - 1] if ordered else 0.0


def _steps_condition(where: RunFilter) -> str:
    """A condition on the table `steps`, which takes the parameters of `where.sql()`."""
    return "1" if where == ALL_RUNS else f"run_id IN (SELECT id FROM runs WHERE {where.sql()[0]})"


def _statistics(row: Sequence[Any], work: Sequence[Any], bucket_ns: int | None) -> StepStatistics:
    kind, name, bucket, count, failures, total_ns, cost, listed = row
    batch_size, batched, passed_tokens, *totals = work
    durations = sorted(json.loads(listed))
    return StepStatistics(
        kind=kind,
        name=name,
        bucket_start=None if bucket_ns is None else bucket * bucket_ns / 1e9,
        count=count,
        failures=failures,
        p50=percentile(durations, 0.5) / 1e9,
        p95=percentile(durations, 0.95) / 1e9,
        total=total_ns / 1e9,
        usage=Usage(**dict(zip(_COUNTS, map(int, totals), strict=False)), cost=cost),
        phases=dict(zip(MODEL_PHASES, totals[len(_COUNTS) :], strict=True)),
        batch_size=batch_size,
        batched=batched,
        passed_tokens=int(passed_tokens),
    )
