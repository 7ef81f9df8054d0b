"""How many of each agent's calls were answered locally, and the deep model's cost saved."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean
from typing import Any, get_args

from orchestra.tracing.schema import fact_sql
from orchestra.tracing.step import Step
from orchestra.tracing.store import RunFilter, TraceStore
from orchestra_agents.context import Rung

SAMPLED_RUNS = 20
LARGEST_SAMPLED_RUN = 2000  # steps


def local_shares(store: TraceStore, where: RunFilter) -> list[dict[str, Any]]:
    """Returns each agent's count of verified local answers, and the cost and time they saved.

    Only calls whose step records which `rung` answered, and whether it was `verified`, are counted.
    """
    condition, values = where.sql()
    verified, rung, audit = (fact_sql("steps", name) for name in ("verified", "rung", "audit"))
    is_local = f"{verified} = 1 AND {rung} != 'deep'"
    rows = store.query(
        f"SELECT steps.name, count(*), total({is_local}), avg(steps.duration_ns) FILTER "
        f"(WHERE {is_local}) / 1e9, count({audit}), total({audit} = 'differed') "
        "FROM steps JOIN runs ON runs.id = run_id WHERE kind = 'agent' "
        f"""AND instr(attributes, '"verified":') AND {verified} IN (0, 1) """
        f"AND {rung} IN {get_args(Rung)} AND {condition} GROUP BY 1 ORDER BY 1",
        values,
    )
    fallbacks = _latest_fallbacks(store, where) if rows else {}
    shares = []
    for name, calls, local, seconds, audits, differed in rows:
        entry = {"name": name, "calls": calls, "local": int(local), "cost": None, "seconds": None}
        entry |= {"audits": audits, "differed": int(differed)}
        if deep := fallbacks.get(name):
            if costs := [cost for step in deep if (cost := step.cost) is not None]:
                entry["cost"] = local * fmean(costs)
            entry["seconds"] = local * (fmean(step.duration for step in deep) - (seconds or 0))
        shares.append(entry)
    return shares


def _latest_fallbacks(store: TraceStore, where: RunFilter) -> dict[str, list[Step]]:
    """Returns the successful fallback steps of recent runs, by the agent that escalated."""
    condition, values = where.sql()
    runs = store.query(
        f"SELECT id FROM runs WHERE escalations AND steps <= ? AND {condition} "
        "ORDER BY start_ns DESC LIMIT ?",
        [LARGEST_SAMPLED_RUN, *values, SAMPLED_RUNS],
    )
    found: dict[str, list[Step]] = defaultdict(list)
    for (run_id,) in runs:
        for step in store.tree(run_id) or ():
            found[step.name] += [
                c for c in step.children if c.kind == "fallback" and c.status == "ok"
            ]
    return found
