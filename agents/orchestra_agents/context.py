"""All that an agent can reach while it runs."""

from __future__ import annotations

from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    Protocol,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

import anyio.to_thread

from orchestra_engine.completion import Chunk, Completion, Reading
from orchestra_engine.errors import OrchestraError
from orchestra_engine.protocols import Capabilities, Encoder
from orchestra_engine.request import Message, ReadRequest, Request

if TYPE_CHECKING:
    from orchestra_agents.agent import Agent
    from orchestra_agents.tool_lookup.tool import Tool

In = TypeVar("In")
Out = TypeVar("Out")
T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")

Tier: TypeAlias = Literal["fast", "deep"]
Attribute: TypeAlias = str | int | float | bool
Rung: TypeAlias = Literal["exact", "encoder", "fast", "deep"]
"""The step of a cascade that answered: plain code, a small encoder, or one of the two models."""

INLINE_CHARACTERS = 5000


class LimitError(OrchestraError):
    """A run reached its limit on steps, tokens or cost. Trying again within it cannot help."""


class DeniedError(OrchestraError):
    """A person denied a tool's call or a pipeline's question."""

    def __init__(self, name: str, reason: str = "") -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"A person denied {self.name!r}. {self.reason}".strip()


@dataclass(frozen=True)
class Outcome(Generic[Out]):
    """How one call ended: with an output, or with an error."""

    _output: Out | None = None
    error: Exception | None = None

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def output(self) -> Out:
        """Returns the output, or raises the call's error if it had one."""
        if self.error is not None:
            raise self.error
        return cast(Out, self._output)

    def __repr__(self) -> str:
        ending = f"output={self._output!r}" if self.ok else f"error={self.error!r}"
        return f"{type(self).__name__}({ending})"


class Context(Protocol):
    """What an agent gets as `ctx`: its way to other agents, models, tools and the trace."""

    async def run(
        self,
        agent: Agent[In, Out],
        input: In,
        *,
        timeout: float | None = None,
        stream: bool = False,
        deep: bool = False,
        history: bool = True,
    ) -> Out:
        """Run another agent as a step of this one. Raises `TimeoutError` after `timeout` s.

        What that agent emits is dropped, unless `stream` passes it on as this agent's own.
        With `deep`, it and the agents that it calls get the deep model in place of the fast one.
        Without `history`, it does not see the conversation; nor does an agent in a `map`.
        """

    async def map(
        self, agent: Agent[In, Out], inputs: Iterable[In], *, concurrency: int = 64
    ) -> list[Out]:
        """Run an agent on each input, at once, so that the calls share the engine's batches."""

    async def try_map(
        self,
        agent: Agent[In, Out],
        inputs: Iterable[In],
        *,
        concurrency: int = 64,
        timeout: float | None = None,
    ) -> list[Outcome[Out]]:
        """Like `map`, but returns each call's outcome, so one failure does not stop the rest.

        A call that `timeout` cuts off has a `TimeoutError` as its error.
        """

    @overload
    async def gather(self, a: Awaitable[T], b: Awaitable[U], /) -> tuple[T, U]: ...
    @overload
    async def gather(
        self, a: Awaitable[T], b: Awaitable[U], c: Awaitable[V], /
    ) -> tuple[T, U, V]: ...
    @overload
    async def gather(self, *calls: Awaitable[T]) -> tuple[T, ...]: ...
    async def gather(self, *calls: Awaitable[object]) -> tuple[object, ...]:
        """Await different calls at once. The first failure cancels the rest and is raised."""

    async def race(self, *calls: Awaitable[T]) -> T:
        """Return the result of the first call to succeed, and cancel the rest.

        If all of them fail, the first call's error is raised.
        """

    @overload
    async def call(
        self, tool: Callable[..., Awaitable[T]], /, *args: Any, **arguments: Any
    ) -> T: ...
    @overload
    async def call(self, tool: Callable[..., T], /, *args: Any, **arguments: Any) -> T: ...
    @overload
    async def call(self, tool: Tool, /, *args: Any, **arguments: Any) -> Any: ...
    async def call(self, tool: Any, /, *args: Any, **arguments: Any) -> Any:
        """Run a function or tool as a step, once approved if it needs that.

        A run that goes on after a pause or a crash gets the same result without calling it again.
        """

    async def call_tool(
        self, tool: Tool, arguments: Mapping[str, Any], call_id: str | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Like `call`, for a tool call that a model made.

        Returns the result as JSON, and any arguments that a person edited.
        """

    async def approve(self, question: str, /, **details: Any) -> dict[str, Any]:
        """Pause the run until a person decides. Gives the details, with the person's edits.

        Raises `DeniedError` if the person says no.
        """

    @property
    def deps(self) -> Any:
        """What the caller gave as `deps`. No model sees it, and it is never stored."""

    @property
    def session(self) -> str | None: ...

    @property
    def history(self) -> list[Message]:
        """The conversation before the run's input."""

    def remember(self, messages: Sequence[Message]) -> None:
        """Keep a model's tool calls and their results in the session, if there is one."""

    async def emit(self, text: str) -> None:
        """Add text to the run's stream. Does nothing unless `streaming`."""

    @property
    def streaming(self) -> bool:
        """Whether anyone reads what this agent emits."""

    def has_model(self, tier: Tier = "fast") -> bool: ...

    async def capabilities(self, tier: Tier = "fast") -> Capabilities:
        """Return the model's capabilities. This loads the model."""

    async def is_small(self, tier: Tier = "fast") -> bool:
        """Return `Capabilities.small`, without loading the weights if that is possible."""

    async def complete(self, request: Request, *, tier: Tier = "fast") -> Completion: ...

    def stream(self, request: Request, *, tier: Tier = "fast") -> AsyncGenerator[Chunk, None]: ...

    async def read(self, request: ReadRequest, *, tier: Tier = "fast") -> Reading: ...

    async def encoder(self, name: str) -> Encoder | None:
        """The shared encoder of that hub id; None if encoders are off or not installed."""

    async def shared(self, key: Hashable, load: Callable[[], T]) -> T:
        """Return the result of `load`, which runs in a thread and is cached under `key`."""

    def step(self, name: str, **attributes: Attribute) -> AbstractContextManager[None]:
        """Trace a stretch of plain code as a step of its own."""

    def tool(self, name: str, *, call_id: str | None = None) -> AbstractContextManager[None]:
        """Trace the execution of a tool."""

    def fallback(self, reason: str) -> AbstractContextManager[None]:
        """Trace an escalation. `reason` is a short fixed phrase, such as "low confidence"."""

    def capture(self, **content: object) -> None:
        """Add the `input` or `output` of the current step, if the user asked to record content."""

    def annotate(self, **attributes: Attribute) -> None:
        """Add facts, never users' content, to the current step."""

    @property
    def remaining(self) -> float | None:
        """Seconds until the nearest inherited deadline."""


async def off_loop(size: int | None, work: Callable[[], T]) -> T:
    """Runs `work` in a thread, or inline if its text is too short to block the event loop.

    `size` is the text's length in characters. With None, a thread is always used.
    """
    if size is not None and size < INLINE_CHARACTERS:
        return work()
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


def max_input_words(capabilities: Capabilities) -> int:
    """How many words of a text to show a model. A small one runs locally, where reading is slow."""
    window = capabilities.context_window
    if capabilities.small:
        return min(300, window // 6) if window else 300
    return min(4000, window // 12) if window else 1500
