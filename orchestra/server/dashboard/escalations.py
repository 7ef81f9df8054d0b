"""How much of each checked chore the fast model answered, and what that spared the deep one."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean
from typing import Any

from orchestra.tracing.step import Step
from orchestra.tracing.store import RunFilter, TraceStore

SAMPLED_RUNS = 20
LARGEST_SAMPLED_RUN = 2000  # steps


def local_shares(store: TraceStore, where: RunFilter) -> list[dict[str, Any]]:
    """A chore is checked if its step says whether it was `verified`, as `Escalate`'s does."""
    condition, values = where.sql()
    is_local = (
        "json_extract(attributes, '$.verified') AND json_extract(attributes, '$.rung') = 'fast'"
    )
    audit = "json_extract(attributes, '$.audit')"
    rows = store.query(
        f"SELECT steps.name, count(*), total({is_local}), avg(steps.duration_ns) FILTER "
        f"(WHERE {is_local}) / 1e9, count({audit}), total({audit} = 'differed') "
        "FROM steps JOIN runs ON runs.id = run_id WHERE kind = 'agent' "
        f"""AND instr(attributes, '"verified":') AND {condition} GROUP BY 1 ORDER BY 2 DESC""",
        values,
    )
    fallbacks = _latest_fallbacks(store, where) if rows else {}
    shares = []
    for name, calls, local, seconds, audits, differed in rows:
        entry = {"name": name, "calls": calls, "local": int(local), "cost": None, "seconds": None}
        entry |= {"audits": audits, "differed": int(differed)}
        if deep := fallbacks.get(name):
            entry["cost"] = local * fmean(step.usage.cost for step in deep)
            entry["seconds"] = local * (fmean(step.duration for step in deep) - (seconds or 0))
        shares.append(entry)
    return shares


def _latest_fallbacks(store: TraceStore, where: RunFilter) -> dict[str, list[Step]]:
    """By the agent that escalated."""
    condition, values = where.sql()
    runs = store.query(
        f"SELECT id FROM runs WHERE escalations AND steps <= ? AND {condition} "
        "ORDER BY start_ns DESC LIMIT ?",
        [LARGEST_SAMPLED_RUN, *values, SAMPLED_RUNS],
    )
    found: dict[str, list[Step]] = defaultdict(list)
    for (run_id,) in runs:
        for step in store.tree(run_id) or ():
            found[step.name] += [c for c in step.children if c.kind == "fallback" and not c.error]
    return found
