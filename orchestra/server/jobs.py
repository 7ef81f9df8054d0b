"""The jobs that routes give a backend, and their results. All of it can cross between processes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from orchestra_agents.context import Tier
from orchestra_engine.completion import Usage
from orchestra_engine.protocols import Capabilities
from orchestra_engine.request import Message, ReadRequest, Request

if TYPE_CHECKING:
    from orchestra.server.errors import ApiError


@dataclass(frozen=True)
class ApprovalDecision:
    """A person's decision on an approval."""

    approval: str
    approved: bool
    arguments: dict[str, Any] | None
    reason: str


@dataclass(frozen=True)
class StateQuery:
    about: Literal["approvals", "run", "session", "deletion"]
    id: str
    """The id of the run or the session."""


@dataclass(frozen=True, kw_only=True)
class BackendJob:
    name: str
    """The run's name. Without a `request`, this is the agent to run on `input`."""
    input: Any = None
    request: Request | ReadRequest | None = None
    tier: Tier = "fast"
    skill: str | None = None
    """The name of the skill that answers the `request`."""
    session: str | None = None
    history: Sequence[Message] = ()
    wants_text: bool = False
    """Whether the result should also give the agent's output as a chat reply."""
    decision: ApprovalDecision | None = None
    """In place of an agent and its input: the decision with which a waiting run goes on."""
    query: StateQuery | None = None
    """If set, nothing is run, and the result's value answers this query."""
    keeps_canvases: bool = False
    """Whether to run an extractor, with `skill` if set, that also returns its canvases."""
    affinity: str | None = None
    """Jobs with the same value go to the same replica."""
    timeout: float | None = None
    traceparent: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobResult:
    value: Any = None
    """A `Completion`, a `Reading` or an agent's output as JSON."""
    is_event: bool = False
    """Whether this is an event for a listener. `value` is then a `Chunk`, or an agent's event."""
    run: dict[str, Any] = field(default_factory=dict)
    """The state of an agent's run, as `run_json` gives it."""
    text: str = ""
    error: ApiError | None = None
    run_id: str
    trace_id: str
    usage: Usage = field(default_factory=Usage)
    phases: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ServedModel:
    name: str
    capabilities: Capabilities


Listener: TypeAlias = Callable[[JobResult], Awaitable[None]]


class JobBackend(Protocol):
    async def start(self) -> dict[Tier, ServedModel]:
        """Returns once the models are loaded."""

    async def perform(self, job: BackendJob, listener: Listener | None) -> JobResult:
        """Runs a job, passing each chunk or event to `listener`. Cancelling frees the request."""

    async def keep_recovering(self) -> None:
        """Resumes interrupted runs, until it is cancelled."""

    async def problem(self) -> str | None:
        """Why no job can run just now, or None if jobs can."""

    async def aclose(self) -> None: ...
