"""All that an agent can reach while it runs."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, TypeVar

from orchestra_engine.completion import Chunk, Completion, Reading
from orchestra_engine.protocols import Capabilities, Encoder
from orchestra_engine.request import ReadRequest, Request

if TYPE_CHECKING:
    from orchestra_agents.agent import Agent

In = TypeVar("In")
Out = TypeVar("Out")
T = TypeVar("T")

Tier: TypeAlias = Literal["fast", "deep"]
Attribute: TypeAlias = str | int | float | bool
Rung: TypeAlias = Literal["exact", "encoder", "fast", "deep"]
"""The step of a cascade that answered: plain code, a small encoder, or one of the two models."""


class Context(Protocol):
    async def run(self, agent: Agent[In, Out], input: In, *, timeout: float | None = None) -> Out:
        """Run another agent as a step of this one. Raises `TimeoutError` after `timeout` s."""

    async def map(
        self, agent: Agent[In, Out], inputs: Iterable[In], *, concurrency: int = 64
    ) -> list[Out]:
        """Run an agent on each input, at once, so that the calls share the engine's batches."""

    def has_model(self, tier: Tier = "fast") -> bool: ...

    async def capabilities(self, tier: Tier = "fast") -> Capabilities:
        """Loads the model."""

    async def complete(self, request: Request, *, tier: Tier = "fast") -> Completion: ...

    def stream(self, request: Request, *, tier: Tier = "fast") -> AsyncGenerator[Chunk, None]: ...

    async def read(self, request: ReadRequest, *, tier: Tier = "fast") -> Reading: ...

    async def encoder(self, name: str) -> Encoder | None:
        """The shared encoder of that hub id; None if encoders are off or not installed."""

    async def shared(self, key: Hashable, load: Callable[[], T]) -> T:
        """What `load` returns, called once for this key, off the event loop."""

    def step(self, name: str, **attributes: Attribute) -> AbstractContextManager[None]:
        """Trace a stretch of plain code as a step of its own."""

    def annotate(self, **attributes: Attribute) -> None:
        """Add facts, never users' content, to the current step."""

    @property
    def remaining(self) -> float | None:
        """Seconds until the nearest inherited deadline."""
