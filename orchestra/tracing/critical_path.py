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


def split_phases(root: Step) -> dict[Step, dict[str, float]]:
    """For every step, seconds by phase. Calls that overlap are counted once, not summed."""
    split: dict[Step, dict[str, float]] = {}
    for step in reversed(list(root)):
        phases = dict.fromkeys(PHASES, 0.0)
        if step.kind in ("load", "fallback"):
            phases[step.kind] = step.duration
        elif step.timings is not None and not step.children:
            phases.update((name, getattr(step.timings, name)) for name in MODEL_PHASES)
        elif step.kind == "embed":
            phases["prefill"] = step.duration
        else:
            for child in _awaited(step):
                for name, seconds in split[child].items():
                    phases[name] += seconds
        phases["other"] = 0.0
        known = sum(phases.values())
        if known > step.duration:  # a model's clock and ours need not agree
            phases = {name: seconds * step.duration / known for name, seconds in phases.items()}
        else:
            phases["other"] = step.duration - known
        split[step] = phases
    return split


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
