"""Runs that have not ended: the steps that are open, and whether their process still lives."""

from __future__ import annotations

import json
import time

from orchestra.tracing.schema import storable
from orchestra.tracing.step import Step

HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 10.0
"""After this long without a heartbeat a run is `interrupted`, until it sends another."""
MAX_OPEN_STEPS = 2000
ENDED = ("ok", "error", "timeout", "cancelled")
FAILED = ("error", "timeout", "interrupted")


def status_sql() -> str:
    """Returns SQL for the status of a row of `runs`: `interrupted` if its heartbeats stopped."""
    cutoff = time.time_ns() - round(SILENCE_SECONDS * 1e9)
    is_silent = f"runs.status = 'running' AND coalesce(runs.seen_ns, 0) < {cutoff}"
    return f"(CASE WHEN {is_silent} THEN 'interrupted' ELSE runs.status END)"


def duration_sql() -> str:
    """Returns SQL for a run's duration.

    It lasts up to now if the run is running, and up to its last heartbeat if it was interrupted.
    """
    return (
        f"max(0, CASE {status_sql()} WHEN 'running' THEN {time.time_ns()} - runs.start_ns "
        "WHEN 'interrupted' THEN coalesce(runs.seen_ns - runs.start_ns, 0) "
        "ELSE runs.duration_ns END)"
    )


def encode_open_steps(root: Step) -> str:
    """Returns the open steps below the root as JSON, up to `MAX_OPEN_STEPS` of them.

    The walk is depth first, so that past the limit the oldest branches are whole.

    The run's own thread may be adding to the tree meanwhile.
    """
    found: list[Step] = []
    pending = [root]
    while pending and len(found) <= MAX_OPEN_STEPS:
        found.append(step := pending.pop())
        pending += reversed([c for c in step.children if c.status == "running" and c.span_id])
    return json.dumps(
        [(s.span_id, s.parent_id, s.kind, storable(s.name), s.start_ns) for s in found[1:]]
    )


def decode_open_steps(text: str | None, root: Step) -> list[Step]:
    """Rebuilds open steps from their JSON. They take the root's status, and end when it does."""
    return [
        Step(
            kind,
            name,
            start_ns,
            trace_id=root.trace_id,
            span_id=span_id,
            parent_id=parent_id,
            duration_ns=max(root.end_ns - start_ns, 0),
            status=root.status,
        )
        for span_id, parent_id, kind, name, start_ns in json.loads(text or "[]")
    ]
