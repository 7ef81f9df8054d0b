"""Percentiles and totals over the stored steps."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestra.tracing.critical_path import MODEL_PHASES
from orchestra.tracing.schema import USAGE_COLUMNS
from orchestra.tracing.step import Kind, label
from orchestra.tracing.store import ALL_RUNS, RunFilter, TraceStore
from orchestra_engine.completion import Usage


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
    """Their own, and not that of the steps below them."""
    phases: dict[str, float]
    """Totals, for calls to models."""
    batch_size: float | None
    """The mean, where the model says."""

    @property
    def label(self) -> str:
        return label(self.kind, self.name)


def step_statistics(
    store: TraceStore, where: RunFilter = ALL_RUNS, *, bucket_seconds: float | None = None
) -> list[StepStatistics]:
    """The greatest total time first; with `bucket_seconds`, one entry a bucket, oldest first."""
    condition, values = where.sql()
    if where != ALL_RUNS:
        condition = f"run_id IN (SELECT id FROM runs WHERE {condition})"
    bucket_ns = min(max(round(bucket_seconds * 1e9), 1), 2**62) if bucket_seconds else None
    totals = ", ".join(f"total({column})" for column in (*USAGE_COLUMNS, *MODEL_PHASES))
    rows = store.query(
        "SELECT kind, name, start_ns / ? AS bucket, count(*), "
        "sum(status IN ('error', 'timeout')), total(duration_ns), "
        "json_group_array(duration_ns) FILTER (WHERE status != 'cancelled'), "
        f"avg(nullif(batch_size, 0)), {totals} FROM steps WHERE {condition} "
        "GROUP BY kind, name, bucket ORDER BY bucket, total(duration_ns) DESC",
        [bucket_ns, *values],
    )
    return [_statistics(row, bucket_ns) for row in rows]


def percentile(ordered: Sequence[float], fraction: float) -> float:
    """By nearest rank, so that it is always a value that was seen. 0 of nothing."""
    return ordered[math.ceil(fraction * len(ordered)) - 1] if ordered else 0.0


def _statistics(row: Sequence[Any], bucket_ns: int | None) -> StepStatistics:
    kind, name, bucket, count, failures, total_ns, listed, batch_size, *totals = row
    durations = sorted(json.loads(listed))
    *counts, cost = totals[: len(USAGE_COLUMNS)]
    return StepStatistics(
        kind=kind,
        name=name,
        bucket_start=None if bucket_ns is None else bucket * bucket_ns / 1e9,
        count=count,
        failures=failures,
        p50=percentile(durations, 0.5) / 1e9,
        p95=percentile(durations, 0.95) / 1e9,
        total=total_ns / 1e9,
        usage=Usage(**dict(zip(USAGE_COLUMNS, map(int, counts), strict=False)), cost=cost),
        phases=dict(zip(MODEL_PHASES, totals[len(USAGE_COLUMNS) :], strict=True)),
        batch_size=batch_size,
    )
