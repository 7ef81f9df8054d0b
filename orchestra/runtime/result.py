"""What a run gives back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeVar

from orchestra.runtime import conversation
from orchestra.runtime.approvals import Approval
from orchestra.tracing import conventions
from orchestra.tracing.step import Status, Step
from orchestra_agents.context import Outcome
from orchestra_engine.completion import Usage

Out = TypeVar("Out")


@dataclass(frozen=True, repr=False)
class Result(Outcome[Out]):
    """What a run gives back: its output or error, its usage, and its tree of steps."""

    steps: Step = field(kw_only=True)
    """The root of the latency tree."""
    approvals: list[Approval] = field(default_factory=list, kw_only=True)
    """What the run waits for. Until they are decided it has no output."""
    _said: str = field(default="", kw_only=True)

    @property
    def status(self) -> Status:
        return self.steps.status

    @property
    def session(self) -> str | None:
        return self.steps.attributes.get(conventions.SESSION)

    @property
    def text(self) -> str:
        """The run's reply in a chat: its output as text, or else what it waits for."""
        if self.status == "waiting":
            return conversation.waiting_notice(self.approvals)
        return conversation.reply_of(self.output, self._said)

    def unless_failed(self) -> Result[Out]:
        """Returns this result, or raises its error if the run failed. Waiting is not a failure."""
        if self.error is not None and self.status != "waiting":
            raise self.error
        return self

    @property
    def usage(self) -> Usage:
        return self.steps.usage

    @property
    def cost(self) -> float | None:
        """In US dollars. None if the price of any of the run's model calls is unknown."""
        return self.steps.cost

    @property
    def id(self) -> str:
        """The run's id, which `orchestra trace show` takes."""
        return self.steps.span_id
