"""What a run gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar

from orchestra.tracing.step import Step
from orchestra_agents.context import Outcome
from orchestra_engine.completion import Usage

Out = TypeVar("Out")


@dataclass(frozen=True, repr=False)
class Result(Outcome[Out]):
    steps: Step = field(kw_only=True)
    """The root of the latency tree."""

    @property
    def usage(self) -> Usage:
        return self.steps.usage

    @property
    def cost(self) -> float | None:
        """In US dollars. None if the price of any of the run's model calls is unknown."""
        return self.steps.cost

    @property
    def id(self) -> str:
        """What `orchestra trace show` takes."""
        return self.steps.span_id
