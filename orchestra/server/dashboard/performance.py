"""The engine's figures and each agent's latency, in total and in buckets of time."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from orchestra.server.dashboard.escalations import local_shares
from orchestra.server.dashboard.periods import ALL_TIME, Period, buckets_of
from orchestra.tracing import unended
from orchestra.tracing.statistics import StepStatistics, step_statistics
from orchestra.tracing.store import RunFilter, TraceStore
from orchestra_engine.completion import Usage


def summarize(
    store: TraceStore, period: Period = ALL_TIME, search: str = "", limit: int = 30
) -> dict[str, Any]:
    """Returns the figures for a period, in total and by bucket, with up to `limit` agents.

    A step counts at the time it began, whenever its run did. Agents with failed or running calls
    come first, and then the busiest.
    """
    now = time.time()
    [(earliest, latest, is_going)] = store.query(
        f"SELECT min(start_ns) / 1e9, max(start_ns + {unended.duration_sql()}) / 1e9, "
        f"max({unended.status_sql()} = 'running') FROM runs"
    )
    ends_now = is_going or period.since is not None
    first, last = period.within(earliest or now, now if ends_now else latest or now)
    width, buckets = buckets_of(first, last)

    where, bounds = RunFilter(**period._asdict()), period.within(0, 2**33)
    condition, values = where.sql()
    runs = store.query(
        f"SELECT start_ns / ? AS bucket, {unended.status_sql()}, count(*) FROM runs "
        f"WHERE {condition} GROUP BY 1, 2",
        [width * 10**9, *values],
    )
    overall = step_statistics(store, period=bounds)
    by_bucket: dict[int, list[StepStatistics]] = defaultdict(list)
    latencies = {}
    for entry in step_statistics(store, bucket_seconds=width, period=bounds):
        bucket = round((entry.bucket_start or 0) / width)
        by_bucket[bucket].append(entry)
        if entry.kind == "agent":
            latencies[entry.name, bucket] = _latency(entry)
    agents = [entry for entry in overall if entry.kind == "agent"]
    matches = [agent for agent in agents if search.casefold() in agent.name.casefold()]
    # An agent that fails or hangs must not hide behind busier ones.
    matches.sort(key=lambda agent: (not (agent.failures or agent.running), -agent.count))
    return {
        "times": [bucket * width for bucket in buckets],
        "totals": _figures(overall, runs),
        "series": [
            _figures(by_bucket[bucket], [row for row in runs if row[0] == bucket])
            for bucket in buckets
        ],
        "checked": local_shares(store, where),
        "agent_count": len(agents),
        "match_count": len(matches),
        "agents": [
            {
                "name": agent.name,
                **_latency(agent),
                "series": [latencies.get((agent.name, bucket)) for bucket in buckets],
            }
            for agent in matches[:limit]
        ],
    }


def _latency(entry: StepStatistics) -> dict[str, float | None]:
    return {
        "calls": entry.count,
        "failures": entry.failures,
        "running": entry.running,
        "waiting": entry.waiting,
        "interrupted": entry.interrupted,
        "longest_unended": entry.longest_unended,
        "p50": entry.p50 or None,
        "p95": entry.p95 or None,
    }


def _figures(
    entries: Sequence[StepStatistics], runs: Sequence[tuple[int, str, int]]
) -> dict[str, float | None]:
    """Totals step statistics and run counts. Each of `runs` is a bucket, a status and a count."""
    usage = sum((entry.usage for entry in entries), Usage())
    passed_tokens = sum(entry.passed_tokens for entry in entries)
    batched = [(entry.batch_size, entry.batched) for entry in entries if entry.batch_size]
    return {
        "runs": sum(count for _, _, count in runs),
        "failed": sum(count for _, status, count in runs if status in unended.FAILED),
        "running": sum(count for _, status, count in runs if status == "running"),
        "waiting": sum(count for _, status, count in runs if status == "waiting"),
        "tokens_per_pass": _ratio(passed_tokens, usage.passes),
        "batch_size": _ratio(sum(size * n for size, n in batched), sum(n for _, n in batched)),
        "cache_hits": _ratio(usage.cached_tokens, usage.input_tokens),
        "escalations": sum(entry.count for entry in entries if entry.kind == "fallback"),
        "cost": usage.cost,
        "unpriced_calls": usage.unpriced_calls,
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
