"""The entry point: holds the models, and runs agents on them."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import anyio

from orchestra.runtime.context import AgentContext, name_of
from orchestra.runtime.frame import Emit, Frame, Run
from orchestra.runtime.limits import Limits
from orchestra.runtime.resources import ModelSlot, Resources
from orchestra.runtime.result import Result
from orchestra.runtime.streaming import Stream, open_stream
from orchestra.tracing.recorder import Recorder
from orchestra.tracing.step import Step
from orchestra.tracing.telemetry import Telemetry
from orchestra_agents.agent import Agent, FunctionAgent
from orchestra_agents.context import Context, Tier
from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Model

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from orchestra_engine.local.options import Options

In = TypeVar("In")
Out = TypeVar("Out")
AgentT = TypeVar("AgentT", bound=Agent[Any, Any])
ModelChoice: TypeAlias = Model | str | os.PathLike[str] | None


class Orchestra:
    """Runs agents on a fast model and, optionally, a deep one. Models load on first use.

    A model is a hub id, a folder, `NAME@URL` of an OpenAI-compatible server, a `Model`, or None
    (also "none"). "default" reads ORCHESTRA_MODEL or ORCHESTRA_DEEP_MODEL; without those, the
    fast model is Granite 4.0 350M and there is no deep one.

    `store` keeps runs in a SQLite file: True for the one that `orchestra trace` reads, or a path.
    """

    def __init__(
        self,
        model: ModelChoice = "default",
        deep_model: ModelChoice = "default",
        *,
        agents: Iterable[Agent[Any, Any]] = (),
        encoders: bool = True,
        limits: Limits | None = None,
        store: bool | str | os.PathLike[str] = False,
        capture_content: bool | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        slots = {
            "fast": _slot(model, os.environ.get("ORCHESTRA_MODEL", "")),
            "deep": _slot(deep_model, os.environ.get("ORCHESTRA_DEEP_MODEL") or "none"),
        }
        self._resources = Resources({tier: s for tier, s in slots.items() if s}, encoders)
        self._limits = limits or Limits()
        self._telemetry = Telemetry(tracer_provider, meter_provider, capture_content)
        if store:
            self.keep_runs(None if store is True else store)
        self.agents: dict[str, Agent[Any, Any]] = {}
        for agent in agents:
            self.register(agent)

    async def run(
        self,
        agent: Agent[In, Out],
        input: In,
        *,
        timeout: float | None = None,
        limits: Limits | None = None,
        traceparent: str | None = None,
    ) -> Result[Out]:
        """Raises what the agent raises, `TimeoutError` after `timeout` s, or `LimitError`."""
        result = await self._run(agent, input, timeout, limits, traceparent, None)
        if result.error is not None:
            raise result.error
        return result

    async def try_run(
        self,
        agent: Agent[In, Out],
        input: In,
        *,
        timeout: float | None = None,
        limits: Limits | None = None,
        traceparent: str | None = None,
    ) -> Result[Out]:
        """Like `run`, but a failure comes back as `result.error`, beside its steps and usage."""
        return await self._run(agent, input, timeout, limits, traceparent, None)

    def run_sync(
        self,
        agent: Agent[In, Out],
        input: In,
        *,
        timeout: float | None = None,
        limits: Limits | None = None,
    ) -> Result[Out]:
        """`run` for code that cannot await. It works in a notebook, and from many threads."""
        from orchestra.runtime.blocking import wait_for

        return wait_for(partial(self.run, agent, input, timeout=timeout, limits=limits))

    async def map(
        self,
        agent: Agent[In, Out],
        inputs: Iterable[In],
        *,
        concurrency: int = 64,
        timeout: float | None = None,
        limits: Limits | None = None,
    ) -> Result[list[Out]]:
        """`Context.map` as a run of its own."""

        async def fan_out(ctx: Context, inputs: Iterable[In]) -> list[Out]:
            return await ctx.map(agent, inputs, concurrency=concurrency)

        mapper = FunctionAgent(fan_out)
        mapper.name = f"map {name_of(agent)}"
        return await self.run(mapper, inputs, timeout=timeout, limits=limits)

    def stream(
        self,
        agent: Agent[In, Out],
        input: In,
        *,
        timeout: float | None = None,
        limits: Limits | None = None,
        traceparent: str | None = None,
    ) -> AbstractAsyncContextManager[Stream[Out]]:
        """Read what the agent emits as it runs. Leaving the block cancels the run."""
        return open_stream(partial(self._run, agent, input, timeout, limits, traceparent))

    async def route(
        self,
        task: str,
        *,
        default: Agent[str, Any] | None = None,
        timeout: float | None = None,
        limits: Limits | None = None,
    ) -> Result[Any]:
        """Run the registered agent whose description suits the task, or else `default`."""
        from orchestra.runtime.routing import Dispatcher

        dispatcher = Dispatcher(self.agents, default)
        return await self.run(dispatcher, task, timeout=timeout, limits=limits)

    @asynccontextmanager
    async def context(
        self,
        name: str,
        *,
        timeout: float | None = None,
        limits: Limits | None = None,
        traceparent: str | None = None,
    ) -> AsyncIterator[Context]:
        """A run whose body is the `async with` block."""
        with self._begin(name, limits, traceparent) as frame, frame.time_limit(timeout):
            context = AgentContext(frame, None)
            try:
                yield context
            finally:
                await context.close_streams()

    def register(self, agent: AgentT) -> AgentT:
        """Offer an agent to `route` and to `orchestra serve`. Also works as a decorator."""
        name = name_of(agent)
        if self.agents.setdefault(name, agent) is not agent:
            raise InputError(f"An agent named {name!r} is registered already. Rename one of them.")
        return agent

    def model(self, tier: Tier = "fast") -> Model | None:
        """The model of a tier, which may not be loaded yet."""
        slot = self._resources.models.get(tier)
        return None if slot is None else slot.model

    @property
    def local_options(self) -> Options:
        """Those of the fast model, if it is local. The record denoiser runs with them too."""
        return self._resources.local_options()

    async def load(self, tier: Tier | None = None) -> None:
        """Load the models now, or that of one tier, and not on first use."""
        for own, slot in self._resources.models.items():
            if tier in (None, own):
                await slot.load()

    def keep_runs(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Keep the runs from now on in a SQLite file, and say which."""
        return self._telemetry.keep_runs(None if path is None else Path(path))

    def stop_keeping_runs(self) -> None:
        self._telemetry.stop_keeping_runs()

    def watch(self, watcher: Callable[[Step], None]) -> None:
        """Call `watcher` with each step as it ends. It must not block."""
        self._telemetry.watchers.append(watcher)

    async def aclose(self) -> None:
        """Free the models that this opened, and finish writing and exporting traces."""
        with anyio.CancelScope(shield=True):
            try:
                await self._resources.aclose()
            finally:
                await anyio.to_thread.run_sync(self._telemetry.close)

    def close(self) -> None:
        from orchestra.runtime.blocking import wait_for

        wait_for(self.aclose)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _run(
        self,
        agent: Agent[In, Out],
        input: In,
        timeout: float | None,
        limits: Limits | None,
        traceparent: str | None,
        emit: Emit | None,
    ) -> Result[Out]:
        await anyio.lowlevel.checkpoint()
        frame = self._begin(name_of(agent), limits, traceparent)
        try:
            with frame, frame.time_limit(timeout):
                output = await AgentContext(frame, emit).serve(agent, input)
        except Exception as error:
            return Result(error=error, steps=frame.step)
        return Result(output, steps=frame.step)

    def _begin(self, name: str, limits: Limits | None, traceparent: str | None) -> Frame:
        run = Run(self._resources, Recorder(self._telemetry), limits or self._limits)
        return run.root(name, traceparent)


def _slot(choice: ModelChoice, default: str) -> ModelSlot | None:
    if isinstance(choice, os.PathLike):
        return ModelSlot(os.path.abspath(choice))
    if choice == "default":
        choice = default
    return None if choice is None or choice == "none" else ModelSlot(choice)
