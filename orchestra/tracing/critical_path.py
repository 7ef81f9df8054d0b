"""Which steps a run waited for, and what they spent the time on."""

from __future__ import annotations

from orchestra.tracing.step import Step

MODEL_PHASES = ("load", "queue", "retry", "prefill", "denoise")
"""In the order in which a request goes through them."""
PHASES = (*MODEL_PHASES, "fallback", "other")
"""`other` is plain code, tools, and whatever a model does not account for."""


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
    phases, pending = dict.fromkeys(PHASES, 0.0), [root]
    while pending:
        step = pending.pop()
        own = _own_phases(step)
        if own is None:
            pending.extend(_awaited(step))
        else:
            _add(phases, own)
    return _completed(phases, root)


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
    chain: list[Step] = []
    for child in sorted(step.children, key=_blamed_end, reverse=True):
        if not chain or child.end_ns <= chain[-1].start_ns:
            chain.append(child)
    return chain


def _blamed_end(step: Step) -> int:
    # The losers of a race end just after the winner, but nobody waited for them.
    return step.end_ns - (step.duration_ns // 2 if step.status == "cancelled" else 0)
