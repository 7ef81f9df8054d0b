"""Which steps a run waited for, and what they spent the time on."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestra.tracing.step import Step

MODEL_PHASES = ("load", "queue", "retry", "prefill", "denoise")
"""The fields of `Timings`, in the order in which a request goes through them."""
PHASES = (
    *("load", "queue", "retry", "prefill", "decode", "denoise", "encode"),
    *("model", "unfinished", "fallback", "approval", "other"),
)
"""`model` is a call that was answered with no account of its time, as a hosted model's is, and
`unfinished` one that failed, was stopped or is still open. `other` is plain code and tools."""
DENOISES = "denoises"
"""The attribute that marks a call to a diffusion model. Every other model decodes."""
REMOTE = "server.address"

# By kind of step.
_WHOLE_PHASES = {"load": "load", "fallback": "fallback", "embed": "encode", "approval": "approval"}
_UNWINDING_NS = 50_000_000  # what a short step may take to stop


def critical_path(root: Step) -> set[Step]:
    """The steps that would each, by ending sooner, have ended the run sooner."""
    return set(own_times(root))


def own_times(root: Step) -> dict[Step, int]:
    """The critical path, parents first, with the nanoseconds that each step spent itself.

    That is its duration less that of the children it waited for, so they add up to the root's.
    """
    times, pending = {}, [root]
    while pending:
        step = pending.pop()
        own = step.duration_ns
        if step.children:
            awaited = _awaited(step)
            own -= sum(child.duration_ns for child in awaited)
            pending += awaited
        times[step] = own
    return times


def phases_of(root: Step) -> dict[str, float]:
    """Seconds by phase along the critical path, so calls that overlap are counted once."""
    return explain(root, own_times(root))[0]


def explain(root: Step, times: Mapping[Step, int]) -> tuple[dict[str, float], Step]:
    """Returns the run's phases, and the step that itself spent most time in the longest one.

    `times` are the root's `own_times`.
    """
    phases, most = dict.fromkeys(PHASES, 0.0), dict.fromkeys(PHASES, (0.0, root))
    covered: set[Step] = set()  # below a step whose whole time is one phase
    for step, own_ns in times.items():
        if step in covered:
            continue
        own = own_phases(step)
        if own is None:
            own = {"other": own_ns / 1e9}
        elif step.children:
            covered.update(step)
        for name, seconds in own.items():
            phases[name] += seconds
            if seconds > most[name][0]:
                most[name] = seconds, step
    phases = _completed(phases, root)
    return phases, most[max(PHASES, key=phases.__getitem__)][1]


def split_phases(root: Step) -> dict[Step, dict[str, float]]:
    """Computes the phases of every step, as `phases_of` does for one, in a single pass."""
    split: dict[Step, dict[str, float]] = {}
    for step in reversed(list(root)):
        phases, own = dict.fromkeys(PHASES, 0.0), own_phases(step)
        for part in [split[child] for child in _awaited(step)] if own is None else [own]:
            for name, seconds in part.items():
                phases[name] += seconds
        split[step] = _completed(phases, step)
    return split


def own_phases(step: Step) -> dict[str, float] | None:
    """A step's phases, which add up to its duration. None if its children explain its time."""
    duration = step.duration_ns / 1e9
    if step.kind in _WHOLE_PHASES:
        return {_WHOLE_PHASES[step.kind]: duration}
    if step.children:
        return None
    if step.kind not in ("chat", "read"):
        return {"other": duration}
    phases = reported_phases(step)
    claimed = sum(phases.values())
    if claimed > duration:  # the clocks need not agree
        return {name: seconds * duration / claimed for name, seconds in phases.items()}
    is_itemised = "prefill" in phases or "decode" in phases or "denoise" in phases
    rest = "unfinished" if step.status != "ok" else "other" if is_itemised else "model"
    phases[rest] = phases.get(rest, 0.0) + duration - claimed
    return phases


def reported_phases(step: Step) -> dict[str, float]:
    """A call's `Timings`, under the names of what the model really did. None of them is 0."""
    if (timings := step.timings) is None:
        return {}
    phases = {"load": timings.load, "queue": timings.queue, "retry": timings.retry}
    if REMOTE in step.attributes and not timings.batch_size:
        # From outside, the wait for the first token may be a queue, a network or thinking.
        phases["model"] = timings.prefill + timings.denoise
    else:
        phases["prefill"] = timings.prefill
        phases["denoise" if DENOISES in step.attributes else "decode"] = timings.denoise
    return {name: seconds for name, seconds in phases.items() if seconds}


def _completed(phases: dict[str, float], step: Step) -> dict[str, float]:
    phases["other"] = 0.0
    phases["other"] = max(step.duration - sum(phases.values()), 0.0)
    return phases


def _awaited(step: Step) -> list[Step]:
    """The child that ended last, the one that ended last before that one began, and so on."""
    if len(step.children) < 2:
        return step.children
    losers = _losers(step)
    chain, began = [], math.inf
    for child in sorted(step.children, key=lambda s: s.start_ns + s.duration_ns, reverse=True):
        if child.start_ns + child.duration_ns <= began and child not in losers:
            chain.append(child)
            began = child.start_ns
    return chain


def _losers(step: Step) -> set[Step]:
    """Finds the children that were cancelled just after a sibling won a race or failed.

    Nobody waited for these. Any other cancelled step was still being waited for when it was
    stopped from outside.
    """
    cancelled = [child for child in step.children if child.status == "cancelled"]
    if not cancelled:
        return set()
    ends = sorted(child.end_ns for child in step.children if child.status != "cancelled")
    losers = set()
    for child in cancelled:
        went_with_parent = step.status == "cancelled" and child.end_ns >= max(ends[-1:] or [0])
        earliest = child.end_ns - min(
            child.duration_ns, max(child.duration_ns // 10, _UNWINDING_NS)
        )
        if not went_with_parent and bisect_right(ends, child.end_ns) > bisect_left(ends, earliest):
            losers.add(child)
    return losers
