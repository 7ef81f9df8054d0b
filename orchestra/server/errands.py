"""What the routes ask of a backend, and what it answers. All of it can cross between processes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from orchestra.server.errors import ApiError
from orchestra_agents.context import Tier
from orchestra_engine.completion import Usage
from orchestra_engine.protocols import Capabilities
from orchestra_engine.request import ReadRequest, Request


@dataclass(frozen=True, kw_only=True)
class Errand:
    name: str
    """The run's name. Without a `request`, this is the agent to run on `input`."""
    input: Any = None
    request: Request | ReadRequest | None = None
    tier: Tier = "fast"
    skill: str | None = None
    """The name of the skill that answers the `request`."""
    affinity: str | None = None
    """Errands that agree in this go to the same replica."""
    timeout: float | None = None
    traceparent: str | None = None


@dataclass(frozen=True, kw_only=True)
class Receipt:
    value: Any = None
    """A `Completion`, a `Reading` or an agent's output as JSON; for a listener, a `Chunk`."""
    error: ApiError | None = None
    run_id: str
    trace_id: str
    usage: Usage = field(default_factory=Usage)
    phases: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ServedModel:
    name: str
    capabilities: Capabilities


Listener: TypeAlias = Callable[[Receipt], Awaitable[None]]


class Backend(Protocol):
    async def start(self) -> dict[Tier, ServedModel]:
        """Returns once the models are loaded."""

    async def perform(self, errand: Errand, listener: Listener | None) -> Receipt:
        """A listener hears each chunk of a generation. Cancelling this frees the request."""

    async def problem(self) -> str | None:
        """Why no errand can run just now, if that is so."""

    async def aclose(self) -> None: ...
