"""The `Context` that an agent is given."""

from __future__ import annotations

import copy
import math
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, TypeVar, cast

import anyio

from orchestra.runtime import concurrency as tasks
from orchestra.runtime import model_calls, tool_calls
from orchestra.runtime.frame import (
    Emit,
    Frame,
    checked_timeout,
    current_frame,
    scope_remaining,
    timed_out,
)
from orchestra.runtime.journal import CallPath, JournalEntry, RunSuspended
from orchestra_agents.agent import Agent
from orchestra_agents.context import Attribute, Outcome, Tier
from orchestra_agents.tool_lookup.tool import Tool, tool_of
from orchestra_engine.completion import Chunk, Completion, Reading
from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Capabilities, Encoder, collect
from orchestra_engine.request import Message, ReadRequest, Request

In = TypeVar("In")
Out = TypeVar("Out")
T = TypeVar("T")


class AgentContext:
    """The `Context` of one call of an agent. Its methods are documented on that protocol."""

    __slots__ = ("_emit", "_frame", "_history", "_streams")

    def __init__(self, frame: Frame, emit: Emit | None, history: list[Message] | None) -> None:
        """`history` is None for an agent outside the conversation, which differs from empty."""
        self._history = history
        self._frame = frame
        self._emit = emit
        self._streams: list[AsyncGenerator[Chunk, None]] = []

    async def serve(self, agent: Agent[In, Out], input: In) -> Out:
        """Run the agent that this context is for."""
        recorder = self._frame.run.recorder
        if recorder.captures_content:
            recorder.capture(self._frame.step, input=input)
        try:
            output = await agent.run(self, input)
        finally:
            if self._streams:
                await self.close_streams()
        if recorder.captures_content:
            recorder.capture(self._frame.step, output=output)
        return output

    async def close_streams(self) -> None:
        """Closes streams that were left half read, which would otherwise go on in the engine."""
        while self._streams:
            await model_calls.close_stream(self._streams.pop())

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
        parent = self._here
        if deep:
            parent = parent.copy()
            parent.is_deep = True
        call_path = parent.run.journal.enter(parent.call_path, name_of(agent), input)
        emit, messages = self._emit if stream else None, self._history if history else None
        if timeout is None:
            return await _call(parent, call_path, agent, input, None, emit, messages)
        if _has_timed_out(parent, call_path):
            raise timed_out(call_path.name, timeout)
        try:
            return await _call(parent, call_path, agent, input, timeout, emit, messages)
        except TimeoutError:
            await _note_timeout(parent, call_path)
            raise

    async def map(
        self, agent: Agent[In, Out], inputs: Iterable[In], *, concurrency: int = 64
    ) -> list[Out]:
        parent, items = self._here, listed(inputs)
        outputs: list[Any] = [None] * len(items)
        call_path_of = _fan_out(parent, name_of(agent), items)

        async def call(index: int) -> None:
            outputs[index] = await _call(parent, call_path_of(index), agent, items[index])

        await tasks.for_each(call, len(items), concurrency)
        return outputs

    async def try_map(
        self,
        agent: Agent[In, Out],
        inputs: Iterable[In],
        *,
        concurrency: int = 64,
        timeout: float | None = None,
    ) -> list[Outcome[Out]]:
        parent, items, seconds = self._here.copy(), listed(inputs), checked_timeout(timeout)
        parent.deadline = min(parent.deadline, monotonic() + seconds)
        call_path_of = _fan_out(parent, name_of(agent), items)
        outcomes: list[Outcome[Out] | None] = [None] * len(items)

        async def call(index: int) -> None:
            call_path = call_path_of(index)
            if timeout is not None and _has_timed_out(parent, call_path):
                return
            child = _call(parent, call_path, agent, items[index])
            try:
                outcomes[index] = Outcome(await tasks.outcome_of(child))
            except Exception as error:
                outcomes[index] = Outcome(error=error)

        with anyio.move_on_after(seconds) as scope:
            await tasks.for_each(call, len(items), concurrency)
        if scope.cancelled_caught:
            late = [
                call_path_of(index) for index, outcome in enumerate(outcomes) if outcome is None
            ]
            await tasks.for_each(lambda index: _note_timeout(parent, late[index]), len(late), 64)
        return [outcome or Outcome(error=timed_out(agent.name, seconds)) for outcome in outcomes]

    async def gather(self, *calls: Awaitable[Any]) -> Any:
        return await tasks.gather(calls, self._branches("gather", calls)[1])

    async def race(self, *calls: Awaitable[T]) -> T:
        journal, (call_path, begin) = self._frame.run.journal, self._branches("race", calls)
        earlier = call_path and journal.replay(call_path)
        winner, output = await tasks.race(calls, begin, earlier.value if earlier else None)
        if call_path is not None and earlier is None:
            await journal.record(JournalEntry(call_path.key, "race", "", value=winner))
        return output

    async def call(self, tool: Any, /, *args: Any, **arguments: Any) -> Any:
        tool = tool_of(tool)
        names = list(tool.properties)[: len(args)]
        if len(names) < len(args) or arguments.keys() & names:
            raise InputError(
                f"{tool.name} was given too many arguments, or one twice. "
                f"It takes {', '.join(tool.properties) or 'none'}."
            )
        output, _ = await self.call_tool(tool, dict(zip(names, args, strict=True)) | arguments)
        output = copy.deepcopy(output)  # the journal has it too
        return output if tool.restore is None else tool.restore(output)

    async def call_tool(
        self, tool: Tool, arguments: Mapping[str, Any], call_id: str | None = None
    ) -> tuple[Any, dict[str, Any]]:
        return await tool_calls.call(
            self, self._here, self._frame.step.name, tool, arguments, call_id
        )

    async def approve(self, question: str, /, **details: Any) -> dict[str, Any]:
        return details | copy.deepcopy(await tool_calls.approve(self._here, question, details))

    @property
    def deps(self) -> Any:
        return self._frame.run.deps

    @property
    def session(self) -> str | None:
        return self._frame.run.session

    @property
    def history(self) -> list[Message]:
        return list(self._history or ())

    def remember(self, messages: Sequence[Message]) -> None:
        if self._history is not None and self._frame.run.session is not None:
            self._frame.run.remembered.append(list(messages))

    async def emit(self, text: str) -> None:
        if self._emit is not None and text:
            await self._emit(text)

    @property
    def streaming(self) -> bool:
        return self._emit is not None

    def has_model(self, tier: Tier = "fast") -> bool:
        return self._frame.tier(tier) in self._frame.run.resources.models

    async def is_small(self, tier: Tier = "fast") -> bool:
        return await self._frame.run.resources.slot(self._frame.tier(tier)).is_small()

    async def capabilities(self, tier: Tier = "fast") -> Capabilities:
        slot = self._frame.run.resources.slot(self._frame.tier(tier))
        if slot.capabilities is not None:
            return slot.capabilities
        with self._here.open("load", slot.model.name, {}):
            return await slot.load()

    async def complete(self, request: Request, *, tier: Tier = "fast") -> Completion:
        return await collect(model_calls.stream(self._here, request, tier, whole=True))

    def stream(self, request: Request, *, tier: Tier = "fast") -> AsyncGenerator[Chunk, None]:
        chunks = model_calls.stream(self._here, request, tier)
        self._streams.append(chunks)
        return chunks

    async def read(self, request: ReadRequest, *, tier: Tier = "fast") -> Reading:
        return await model_calls.read(self._here, request, tier)

    async def encoder(self, name: str) -> Encoder | None:
        resources = self._frame.run.resources
        if not resources.uses_encoders:
            return None
        if name not in resources.encoders:
            resources.encoders[name] = model_calls.load_encoder(name)
        return resources.encoders[name]

    async def shared(self, key: Hashable, load: Callable[[], T]) -> T:
        cache = self._frame.run.resources.shared
        with suppress(KeyError):
            return cast(T, cache.get(key))
        # A key may hold the user's content, so the step is named for the agent that asks.
        with self._here.open("load", f"for {self._frame.step.name}", {}):
            return await cache.load(key, load)

    @contextmanager
    def step(self, name: str, **attributes: Attribute) -> Iterator[None]:
        with self._here.open("code", name, attributes):
            yield

    @contextmanager
    def tool(self, name: str, *, call_id: str | None = None) -> Iterator[None]:
        self._frame.run.meter.count_step()
        with self._here.open_tool(name, call_id, self._frame.step.name):
            yield

    @contextmanager
    def fallback(self, reason: str) -> Iterator[None]:
        with self._here.open("fallback", f"of {self._frame.step.name}", {"reason": reason}):
            yield

    def capture(self, **content: object) -> None:
        self._frame.run.recorder.capture(self._here.step, **content)

    def annotate(self, **attributes: Attribute) -> None:
        self._here.step.attributes.update(attributes)

    @property
    def remaining(self) -> float | None:
        seconds = min(self._here.deadline - monotonic(), scope_remaining())
        return None if seconds == math.inf else max(seconds, 0.0)

    @property
    def _here(self) -> Frame:
        """The calling task's current frame, or the agent's in a thread that inherited none."""
        frame = current_frame.get()
        return frame if frame is not None and frame.run is self._frame.run else self._frame

    def _branches(
        self, name: str, calls: Sequence[Awaitable[Any]]
    ) -> tuple[CallPath | None, tasks.Begin]:
        """Returns the call path of a gather or race, and a function that awaits one branch.

        Each branch gets a path of its own, so that it has the same journal key in every attempt.
        """
        parent, journal = self._here, self._frame.run.journal
        if journal.current_task() is not parent.call_path.task:  # calls are keyed by content
            return None, calls.__getitem__
        try:
            call_path = journal.enter(parent.call_path, name, None)
        except RunSuspended:
            tasks.close_unstarted(calls)
            raise

        async def begin(index: int) -> Any:
            frame = parent.copy()
            frame.call_path = CallPath(call_path, "", index, journal.current_task(), None)
            token = current_frame.set(frame)
            try:
                return await calls[index]
            finally:
                current_frame.reset(token)

        return call_path, begin


async def _call(
    parent: Frame,
    call_path: CallPath,
    agent: Agent[In, Out],
    input: In,
    timeout: float | None = None,
    emit: Emit | None = None,
    history: list[Message] | None = None,
) -> Out:
    await parent.run.checkpoint()
    parent.run.meter.count_step()
    with parent.open("agent", call_path.name, {}, call_path) as frame:
        if timeout is None:
            return await AgentContext(frame, emit, history).serve(agent, input)
        with frame.time_limit(timeout):
            return await AgentContext(frame, emit, history).serve(agent, input)


def _fan_out(parent: Frame, name: str, items: list[Any]) -> Callable[[int], CallPath]:
    journal = parent.run.journal
    call_path = journal.enter(parent.call_path, f"map {name}", items)
    return lambda index: CallPath(call_path, name, index, journal.current_task(), None)


def _has_timed_out(parent: Frame, call_path: CallPath) -> bool:
    """Whether this call timed out in an earlier attempt, which a replay has to repeat."""
    journal = parent.run.journal
    return bool(journal.earlier) and journal.replay(call_path) is not None


async def _note_timeout(parent: Frame, call_path: CallPath) -> None:
    await parent.run.journal.record(JournalEntry(call_path.key, "timeout", ""))


def name_of(agent: Agent[Any, Any]) -> str:
    if Agent not in type(agent).__mro__:  # isinstance is slow on an abstract class
        raise InputError(
            f"{getattr(agent, '__name__', type(agent).__name__)} is not an agent. Decorate an "
            "async function with @agent, or give an instance, such as Summarizer()."
        )
    return getattr(agent, "name", None) or type(agent).__name__


def listed(inputs: Iterable[T]) -> list[T]:
    if isinstance(inputs, str | bytes):
        raise InputError("The inputs are one string, not several inputs. Put it in a list.")
    return list(inputs)
