"""The `Context` that an agent is given."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, TypeVar, cast

import anyio

from orchestra.runtime import concurrency as tasks
from orchestra.runtime import model_calls
from orchestra.runtime.frame import (
    Emit,
    Frame,
    checked_timeout,
    current_frame,
    scope_remaining,
    timed_out,
)
from orchestra_agents.agent import Agent
from orchestra_agents.context import Attribute, Outcome, Tier
from orchestra_engine.completion import Chunk, Completion, Reading
from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Capabilities, Encoder, collect
from orchestra_engine.request import ReadRequest, Request

In = TypeVar("In")
Out = TypeVar("Out")
T = TypeVar("T")


class AgentContext:
    """One for each call of an agent. The protocol's docstrings apply."""

    __slots__ = ("_emit", "_frame", "_streams")

    def __init__(self, frame: Frame, emit: Emit | None) -> None:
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
        """A stream that was left half read would go on in the engine until it was collected."""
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
    ) -> Out:
        parent = self._here
        if deep:
            parent = Frame(parent.run, parent.step, parent.span, parent.deadline, is_deep=True)
        return await self._call(parent, agent, input, timeout, self._emit if stream else None)

    async def map(
        self, agent: Agent[In, Out], inputs: Iterable[In], *, concurrency: int = 64
    ) -> list[Out]:
        parent, items = self._here, _listed(inputs)
        outputs: list[Any] = [None] * len(items)

        async def call(index: int) -> None:
            outputs[index] = await self._call(parent, agent, items[index], None, None)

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
        here, items, seconds = self._here, _listed(inputs), checked_timeout(timeout)
        deadline = min(here.deadline, monotonic() + seconds)
        parent = Frame(here.run, here.step, here.span, deadline, here.is_deep)
        outcomes: list[Outcome[Out] | None] = [None] * len(items)

        async def call(index: int) -> None:
            child = self._call(parent, agent, items[index], None, None)
            try:
                outcomes[index] = Outcome(await tasks.outcome_of(child))
            except Exception as error:
                outcomes[index] = Outcome(error=error)

        with anyio.move_on_after(seconds):
            await tasks.for_each(call, len(items), concurrency)
        return [outcome or Outcome(error=timed_out(agent.name, seconds)) for outcome in outcomes]

    async def gather(self, *calls: Awaitable[Any]) -> Any:
        return await tasks.gather(calls)

    async def race(self, *calls: Awaitable[T]) -> T:
        return await tasks.race(calls)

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
        self._frame.run.ledger.count_step()
        attributes = {"gen_ai.tool.type": "function", "gen_ai.agent.name": self._frame.step.name}
        if call_id:
            attributes["gen_ai.tool.call.id"] = call_id
        with self._here.open("tool", name, attributes):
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
        """The calling task's open step. A thread that did not inherit one gets the agent's."""
        frame = current_frame.get()
        return frame if frame is not None and frame.run is self._frame.run else self._frame

    @staticmethod
    async def _call(
        parent: Frame, agent: Agent[In, Out], input: In, timeout: float | None, emit: Emit | None
    ) -> Out:
        await parent.run.checkpoint()
        parent.run.ledger.count_step()
        with parent.open("agent", name_of(agent), {}) as frame:
            if timeout is None:
                return await AgentContext(frame, emit).serve(agent, input)
            with frame.time_limit(timeout):
                return await AgentContext(frame, emit).serve(agent, input)


def name_of(agent: Agent[Any, Any]) -> str:
    if not isinstance(agent, Agent):
        raise InputError(
            f"{getattr(agent, '__name__', type(agent).__name__)} is not an agent. Decorate an "
            "async function with @agent, or give an instance, such as Summarizer()."
        )
    return getattr(agent, "name", None) or type(agent).__name__


def _listed(inputs: Iterable[T]) -> list[T]:
    if isinstance(inputs, str | bytes):
        raise InputError("The inputs are one string, not several inputs. Put it in a list.")
    return list(inputs)
