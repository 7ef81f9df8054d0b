"""What one run may spend, and what it has spent."""

from __future__ import annotations

from dataclasses import dataclass, fields

import anyio

from orchestra_agents.context import LimitError
from orchestra_engine.completion import Usage
from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Model
from orchestra_engine.request import ReadRequest, Request

_CHARACTERS_PER_TOKEN = 3  # on the low side, so that a reservation is on the high side


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Limits on what one run may spend. A field that is None sets no limit.

    A run that goes past a limit raises `LimitError`. The model call that crosses it is still paid
    for, and `cost` counts only the models whose prices are known.
    """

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


@dataclass(frozen=True)
class Reservation:
    """The most that a call in flight is expected to spend."""

    tokens: int = 0
    cost: float = 0.0
    ends_alone: bool = False
    """Whether the call finishes without a reader, so that another call can safely wait for it.

    A stream does not: its reader may be the very task that would be waiting.
    """


_NO_RESERVATION = Reservation()


class UsageMeter:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._steps = 0
        self._tokens = 0
        self._cost = 0.0
        self._reserved_tokens = 0
        self._reserved_cost = 0.0
        self._ending_alone = 0
        self._costliest_calls: dict[str, float] = {}
        self._queue: anyio.Lock | None = None
        self._released: anyio.Event | None = None

    def count_step(self) -> None:
        self._steps += 1
        if self._limits.steps is not None and self._steps > self._limits.steps:
            raise LimitError(
                f"The run needs more than its limit of {self._limits.steps:,} steps. "
                "Look for a loop, or raise Limits.steps."
            )

    @property
    def tokens_left(self) -> int | None:
        return None if self._limits.tokens is None else int(self._limits.tokens - self._tokens)

    async def admit(
        self, model: Model, request: Request | ReadRequest, *, ends_alone: bool = True
    ) -> Reservation:
        """Reserves the call's expected usage, waiting until it fits beside the calls in flight.

        This keeps a fan-out within the limits.
        """
        if self._limits.tokens is None and self._limits.cost is None:
            return _NO_RESERVATION
        usage = _expected_usage(request)
        prices = getattr(model, "prices", None)
        self._queue = self._queue or anyio.Lock(fast_acquire=True)
        async with self._queue:
            while True:
                self._check(self._tokens + 1)
                cost = prices.cost(usage) if prices else self._costliest_calls.get(model.name, 0.0)
                reservation = Reservation(
                    usage.input_tokens + usage.output_tokens, cost, ends_alone
                )
                if not self._ending_alone or self._has_room(reservation):
                    break
                self._released = anyio.Event()
                await self._released.wait()
        self._hold(reservation, 1)
        return reservation

    def release(self, reservation: Reservation) -> None:
        if reservation is not _NO_RESERVATION:
            self._hold(reservation, -1)
            if self._released is not None:
                self._released.set()

    def charge(self, model_name: str, usage: Usage) -> None:
        self._tokens += usage.input_tokens + usage.output_tokens
        self._cost += usage.cost
        if usage.cost > self._costliest_calls.get(model_name, 0.0):
            self._costliest_calls[model_name] = usage.cost
        self._check(self._tokens)

    def restore(self, usage: Usage) -> None:
        """Adds what earlier attempts spent. Their steps are counted as they are replayed."""
        self._tokens, self._cost = usage.input_tokens + usage.output_tokens, usage.cost

    def _hold(self, reservation: Reservation, sign: int) -> None:
        self._reserved_tokens += sign * reservation.tokens
        self._reserved_cost += sign * reservation.cost
        self._ending_alone += sign * reservation.ends_alone

    def _has_room(self, reservation: Reservation) -> bool:
        tokens, cost = self._limits.tokens, self._limits.cost
        if (
            tokens is not None
            and self._tokens + self._reserved_tokens + reservation.tokens > tokens
        ):
            return False
        return cost is None or self._cost + self._reserved_cost + reservation.cost <= cost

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


def _expected_usage(request: Request | ReadRequest) -> Usage:
    if isinstance(request, ReadRequest):
        # A hosted model is sent the text once for each question.
        characters = sum(len(request.text) + len(str(question)) for question in request.questions)
        written = len(request.questions)
    else:
        characters = len(str((request.messages, request.prompt, request.suffix, request.tools)))
        written = request.max_tokens
    return Usage(input_tokens=characters // _CHARACTERS_PER_TOKEN, output_tokens=written)
