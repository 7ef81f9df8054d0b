"""Steps with chosen times, in seconds from a moment an hour ago."""

import secrets
import time

from orchestra.tracing.step import Step
from orchestra_engine.completion import Timings, Usage

_EPOCH_NS = time.time_ns() - 3600 * 10**9


def now():
    return (time.time_ns() - _EPOCH_NS) / 1e9


def step(name, start, seconds, *children, kind="agent", error=None, **attributes):
    made = Step(
        kind,
        name,
        _EPOCH_NS + round(start * 1e9),
        attributes,
        trace_id=secrets.token_hex(16),
        span_id=secrets.token_hex(8),
        duration_ns=round(seconds * 1e9),
        status="error" if error else "ok",
        error=error,
        children=list(children),
    )
    for child in children:
        child.parent_id = made.span_id
    for below in made:
        below.trace_id = made.trace_id
    return made


def model_call(start, *, name="small", passes=10, cost=0.0, batch_size=4, **phases):
    call = step(name, start, sum(phases.values()), kind="chat")
    call.timings = Timings(batch_size=batch_size, **phases)
    call.own_usage = Usage(
        input_tokens=100, cached_tokens=25, output_tokens=20, passes=passes, cost=cost
    )
    return call


def unended(store, root, status, *open_steps):
    """Stores a run that is `running` and stays so, or one that was `interrupted` at its end."""
    for each in (root, *open_steps):
        each.status = "running"
    store.write([(root, None), *((root, each) for each in root if each.status != "running")])
    seen_ns = root.end_ns if status == "interrupted" else time.time_ns() + 10**12
    store.query("UPDATE runs SET seen_ns = ? WHERE id = ?", [seen_ns, root.span_id])
    return root
