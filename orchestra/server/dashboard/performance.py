"""The engine's figures and each agent's latency, in total and in buckets of time."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from orchestra.server.dashboard.escalations import local_shares
from orchestra.tracing.statistics import StepStatistics, step_statistics
from orchestra.tracing.store import RunFilter, TraceStore
from orchestra_engine.completion import Usage

MOST_AGENTS = 30
_MOST_BUCKETS = 40
_FEWEST_BUCKETS = 10
_ROUND_WIDTHS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)
_DAY = 86400


def summarize(store: TraceStore, seconds: int | None) -> dict[str, Any]:
    """Of the last `seconds`, or of all that is stored."""
    now = time.time()
    if seconds is None:
        where = RunFilter()
        [span] = store.query("SELECT min(start_ns), max(start_ns + duration_ns) FROM runs")
        first, last = (now if moment is None else moment / 1e9 for moment in span)
    else:
        first, last = now - seconds, now
        where = RunFilter(since=first)
    least = (last - first) / _MOST_BUCKETS
    width = next((w for w in _ROUND_WIDTHS if w >= least), _DAY * math.ceil(least / _DAY))
    end = int(last // width) + 1
    buckets = range(min(int(first // width), end - _FEWEST_BUCKETS), end)

    condition, values = where.sql()
    query = f"SELECT start_ns / ? AS bucket, count(*) FROM runs WHERE {condition} GROUP BY bucket"
    runs = dict(store.query(query, [width * 10**9, *values]))
    overall = step_statistics(store, where)
    by_bucket: dict[int, list[StepStatistics]] = defaultdict(list)
    latencies = {}
    for entry in step_statistics(store, where, bucket_seconds=width):
        bucket = round((entry.bucket_start or 0) / width)
        by_bucket[bucket].append(entry)
        if entry.kind == "agent" and entry.p95:  # 0: every call was cancelled
            latencies[entry.name, bucket] = _latency(entry)
    agents = [entry for entry in overall if entry.kind == "agent"]
    agents.sort(key=lambda agent: -agent.count)
    return {
        "times": [bucket * width for bucket in buckets],
        "totals": _figures(overall, sum(runs.values())),
        "series": [_figures(by_bucket[bucket], runs.get(bucket, 0)) for bucket in buckets],
        "checked": local_shares(store, where),
        "agent_count": len(agents),
        "agents": [
            {
                "name": agent.name,
                "failures": agent.failures,
                **_latency(agent),
                "series": [latencies.get((agent.name, bucket)) for bucket in buckets],
            }
            for agent in agents[:MOST_AGENTS]
        ],
    }


def _latency(entry: StepStatistics) -> dict[str, float]:
    return {"calls": entry.count, "p50": entry.p50, "p95": entry.p95}


def _figures(entries: Sequence[StepStatistics], runs: int) -> dict[str, float | None]:
    usage = sum((entry.usage for entry in entries), Usage())
    passed_tokens = sum(entry.passed_tokens for entry in entries)
    batched = [(entry.batch_size, entry.batched) for entry in entries if entry.batch_size]
    return {
        "runs": runs,
        "tokens_per_pass": _ratio(passed_tokens, usage.passes),
        "batch_size": _ratio(sum(size * n for size, n in batched), sum(n for _, n in batched)),
        "cache_hits": _ratio(usage.cached_tokens, usage.input_tokens),
        "escalations": sum(entry.count for entry in entries if entry.kind == "fallback"),
        "cost": usage.cost,
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
