"""One node of a run's latency tree."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from orchestra.tracing.critical_path import phases_of
from orchestra_engine.completion import Timings, Usage

if TYPE_CHECKING:
    from rich.console import RenderableType

Kind: TypeAlias = Literal[
    "agent", "chat", "read", "embed", "tool", "code", "load", "fallback", "approval"
]
Status: TypeAlias = Literal[
    "running", "waiting", "ok", "error", "timeout", "cancelled", "interrupted"
]


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """One timed piece of a run, with the steps below it.

    Iterating gives this step and all below it, parents first. Printing draws the waterfall.
    """

    kind: Kind
    name: str
    start_ns: int
    """Nanoseconds since the epoch."""
    attributes: dict[str, Any] = field(default_factory=dict)
    trace_id: str = ""
    span_id: str = ""
    parent_id: str | None = None
    duration_ns: int = 0
    status: Status = "running"
    error: str | None = None
    """The exception's type. Its message may quote the user's text, so it counts as content."""
    own_usage: Usage | None = None
    """The usage of this step alone. Only a call to a model has any."""
    timings: Timings | None = None
    children: list[Step] = field(default_factory=list)

    @property
    def duration(self) -> float:
        """The step's duration in seconds."""
        return self.duration_ns / 1e9

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.duration_ns

    @property
    def has_failed(self) -> bool:
        return self.status in ("error", "timeout")

    @property
    def label(self) -> str:
        return label(self.kind, self.name)

    @property
    def usage(self) -> Usage:
        """The usage of this step and all below it."""
        total, pending = Usage(), [self]
        while pending:
            step = pending.pop()
            if step.own_usage is None:
                pending.extend(step.children)
            else:  # below a remote call lies the server's record of the same tokens
                total += step.own_usage
        return total

    @property
    def cost(self) -> float | None:
        """The cost of this step and all below it, in US dollars. None if any price is unknown."""
        return self.usage.total_cost

    @property
    def phases(self) -> dict[str, float]:
        """Seconds in each phase along the critical path. They add up to `duration`."""
        return phases_of(self)

    def usage_by_step(self) -> dict[Step, Usage]:
        """The `usage` of this step and of each below it, in one pass over the tree."""
        nothing = Usage()
        totals: dict[Step, Usage] = {}
        for step in reversed(list(self)):
            below = (totals[child] for child in step.children if totals[child] is not nothing)
            totals[step] = step.own_usage or sum(below, nothing)
        return totals

    def __iter__(self) -> Iterator[Step]:
        pending = [self]
        while pending:
            step = pending.pop()
            yield step
            pending.extend(reversed(step.children))

    def __repr__(self) -> str:
        return f"<Step {self.label}: {self.status}, {self.duration * 1e3:.1f} ms>"

    def __str__(self) -> str:
        from orchestra.tracing.waterfall import Waterfall

        return str(Waterfall(self))

    def __rich__(self) -> RenderableType:
        from orchestra.tracing.waterfall import Waterfall

        return Waterfall(self)


def label(kind: str, name: str) -> str:
    """What a step is called in tables."""
    return name if kind in ("agent", "code") else f"{kind} {name}"
