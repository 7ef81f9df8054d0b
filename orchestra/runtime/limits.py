"""What one run may spend, and what it has spent."""

from __future__ import annotations

from dataclasses import dataclass, fields

from orchestra_agents.context import LimitError
from orchestra_engine.completion import Usage
from orchestra_engine.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Past any of these, a run raises `LimitError`. None is no limit."""

    steps: int | None = None
    """Calls to agents, models and tools, below the agent that the run began with."""
    tokens: int | None = None
    """Input and output together."""
    cost: float | None = None
    """In US dollars."""

    def __post_init__(self) -> None:
        for field in fields(self):
            limit = getattr(self, field.name)
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise InputError(f"The limit on {field.name} is {limit!r}. Give 0 or more.")


class Ledger:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._steps = 0
        self._tokens = 0
        self._cost = 0.0

    def count_step(self) -> None:
        self._steps += 1
        if self._limits.steps is not None and self._steps > self._limits.steps:
            raise LimitError(
                f"The run needs more than its limit of {self._limits.steps:,} steps. "
                "Look for a loop, or raise Limits.steps."
            )

    def admit_call(self) -> int | None:
        """Before a call to a model: how many tokens are left, if they are limited."""
        self._check(self._tokens + 1)
        return None if self._limits.tokens is None else int(self._limits.tokens - self._tokens)

    def charge(self, usage: Usage) -> None:
        self._tokens += usage.input_tokens + usage.output_tokens
        self._cost += usage.cost
        self._check(self._tokens)

    def _check(self, tokens: int) -> None:
        if self._limits.tokens is not None and tokens > self._limits.tokens:
            raise LimitError(
                f"The run has used {self._tokens:,} tokens, and its limit is "
                f"{self._limits.tokens:,}. Shorten the input, or raise Limits.tokens."
            )
        if self._limits.cost is not None and self._cost > self._limits.cost:
            raise LimitError(
                f"The run has cost ${self._cost:.4g}, and its limit is ${self._limits.cost:.4g}. "
                "Choose a cheaper model, or raise Limits.cost."
            )
