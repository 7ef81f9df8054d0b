"""Which steps a run waited for, and what they spent the time on."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from operator import attrgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestra.tracing.step import Step

MODEL_PHASES = ("load", "queue", "retry", "prefill", "denoise")
"""In the order in which a request goes through them."""
PHASES = (*MODEL_PHASES, "fallback", "other")
"""`other` is plain code, tools, and whatever a model does not account for."""
_UNWINDING_NS = 50_000_000  # what a short step may take to stop


def critical_path(root: Step) -> set[Step]:
    """The steps that would each, by ending sooner, have ended the run sooner."""
    path, pending = set(), [root]
    while pending:
        step = pending.pop()
        path.add(step)
        pending.extend(_awaited(step))
    return path


def phases_of(root: Step) -> dict[str, float]:
    """Seconds by phase along the critical path, so calls that overlap are counted once."""
    return explain(root)[0]


def explain(root: Step) -> tuple[dict[str, float], Step]:
    """`phases_of`, and the step that itself spent the most time in the longest phase."""
    phases, pending = dict.fromkeys(PHASES, 0.0), [root]
    most = dict.fromkeys(PHASES, (0.0, root))
    while pending:
        step = pending.pop()
        own = _own_phases(step)
        awaited = _awaited(step) if own is None else []
        pending += awaited
        own = own or {}
        own["other"] = step.duration - sum(own.values()) - sum(child.duration for child in awaited)
        for name, seconds in own.items():
            phases[name] += seconds
            if seconds > most[name][0]:
                most[name] = seconds, step
    phases = _completed(phases, root)
    return phases, most[max(PHASES, key=phases.__getitem__)][1]


def split_phases(root: Step) -> dict[Step, dict[str, float]]:
    """`phases_of` every step, in one pass."""
    split: dict[Step, dict[str, float]] = {}
    for step in reversed(list(root)):
        phases, own = dict.fromkeys(PHASES, 0.0), _own_phases(step)
        for part in [split[child] for child in _awaited(step)] if own is None else [own]:
            _add(phases, part)
        split[step] = _completed(phases, step)
    return split


def _own_phases(step: Step) -> dict[str, float] | None:
    """None for a step whose time is explained by its children."""
    if step.kind in ("load", "fallback"):
        return {step.kind: step.duration}
    if step.kind == "embed":
        return {"prefill": step.duration}
    if step.children:
        return None
    if step.timings is None:
        return {}
    claimed = sum(getattr(step.timings, name) for name in MODEL_PHASES)
    scale = min(step.duration / claimed, 1.0) if claimed else 1.0  # the clocks need not agree
    return {name: getattr(step.timings, name) * scale for name in MODEL_PHASES}


def _add(phases: dict[str, float], part: dict[str, float]) -> None:
    for name, seconds in part.items():
        phases[name] += seconds


def _completed(phases: dict[str, float], step: Step) -> dict[str, float]:
    phases["other"] = 0.0
    phases["other"] = max(step.duration - sum(phases.values()), 0.0)
    return phases


def _awaited(step: Step) -> list[Step]:
    """The child that ended last, the one that ended last before that one began, and so on."""
    if not step.children:
        return []
    losers = _losers(step)
    chain: list[Step] = []
    for child in sorted(step.children, key=attrgetter("end_ns"), reverse=True):
        if child not in losers and (not chain or child.end_ns <= chain[-1].start_ns):
            chain.append(child)
    return chain


def _losers(step: Step) -> set[Step]:
    """Those cancelled just after a sibling won or failed. Nobody waited for them.

    Any other cancelled step was still being waited for when it was stopped from outside.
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
