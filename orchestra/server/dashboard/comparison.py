"""Two runs, or two periods of one pipeline, step by step."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from orchestra.tracing.statistics import StepStatistics, pair_steps, step_statistics
from orchestra.tracing.store import RunFilter, TraceStore

NOTABLE = 1.2
"""A smaller ratio than this is taken for noise, and so is less time than `NOTABLE_SECONDS`."""
NOTABLE_SECONDS = 0.001
MOST_ROWS = 200
MOST_PIPELINES = 200


@dataclass(frozen=True, kw_only=True)
class OneRun(RunFilter):
    id: str
    """Its start."""

    def sql(self) -> tuple[str, list[object]]:
        latest = "SELECT id FROM runs WHERE instr(id, ?) = 1 ORDER BY start_ns DESC LIMIT 1"
        return f"runs.id = ({latest})", [self.id.lower()]


def periods(name: str, seconds: int, at: float | None) -> tuple[RunFilter, RunFilter]:
    """The `seconds` on either side of `at`; by default, the latest two such stretches."""
    at = time.time() - seconds if at is None else at
    return (
        RunFilter(name=name, since=at - seconds, until=at),
        RunFilter(name=name, since=at, until=at + seconds),
    )


def pipelines(store: TraceStore) -> list[str]:
    query = "SELECT name FROM runs GROUP BY name ORDER BY max(start_ns) DESC LIMIT ?"
    return [name for (name,) in store.query(query, [MOST_PIPELINES])]


def compare(store: TraceStore, before: RunFilter, after: RunFilter) -> dict[str, Any]:
    """What got worse comes first."""
    pairs = pair_steps(step_statistics(store, before), step_statistics(store, after))
    rows: list[dict[str, Any]] = [
        {
            "name": next(entry.label for entry in (old, new) if entry),
            "before": old and _figures(old),
            "after": new and _figures(new),
            "worse": _worse(old, new),
        }
        for old, new in pairs
    ]
    rows.sort(key=lambda row: ("fails more" not in row["worse"], not row["worse"]))
    return {"runs": [store.count(before), store.count(after)], "steps": rows[:MOST_ROWS]}


def _figures(entry: StepStatistics) -> dict[str, float]:
    return {
        "calls": entry.count,
        "p50": entry.p50,
        "p95": entry.p95,
        "cost": entry.usage.cost / entry.count,
        "failed": entry.failures / entry.count,
    }


def _worse(old: StepStatistics | None, new: StepStatistics | None) -> list[str]:
    if new is None:
        return []
    after = _figures(new)
    before = _figures(old) if old else after | {"cost": 0.0, "failed": 0.0}
    slower = (
        after[p] > max(NOTABLE * before[p], before[p] + NOTABLE_SECONDS) for p in ("p50", "p95")
    )
    changes = {
        "fails more": after["failed"] > NOTABLE * before["failed"],
        "slower": any(slower),
        "dearer": after["cost"] > NOTABLE * before["cost"],
    }
    return [name for name, holds in changes.items() if holds]
