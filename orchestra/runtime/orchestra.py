"""The entry point: holds the models, and runs agents on them."""

from __future__ import annotations

import copy
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias, TypedDict, TypeVar, Unpack

import anyio

from orchestra.runtime import recovery
from orchestra.runtime.approvals import Approval
from orchestra.runtime.context import AgentContext, listed, name_of
from orchestra.runtime.conversation import checked_session
from orchestra.runtime.frame import Listener, RunState
from orchestra.runtime.limits import Limits
from orchestra.runtime.manager import RunManager, RunSettings
from orchestra.runtime.resources import ModelSlot, Resources
from orchestra.runtime.result import Result
from orchestra.runtime.streaming import Stream, open_stream
from orchestra.tracing.recorder import StepRecorder
from orchestra.tracing.step import Step
from orchestra.tracing.telemetry import Telemetry
from orchestra_agents.agent import Agent
from orchestra_agents.context import Context, Tier
from orchestra_engine.errors import InputError
from orchestra_engine.protocols import Model
from orchestra_engine.request import Message
from orchestra_engine.settings import read_settings

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from orchestra.runtime.durable import DurableRuns
    from orchestra_engine.local.options import Options

In = TypeVar("In")
Out = TypeVar("Out")
AgentT = TypeVar("AgentT", bound=Agent[Any, Any])
ModelChoice: TypeAlias = Model | str | os.PathLike[str] | None


class RunOptions(TypedDict, total=False):
    timeout: float | None
    """Seconds for each attempt. The wait for an approval does not count."""
    limits: Limits | None
    traceparent: str | None
    session: str | None
    """The id of the conversation that the run is a turn of."""
    history: Sequence[Message]
    """The conversation so far, for a caller that keeps it. It goes ahead of a session's."""
    deps: Any
    """What agents and tools get as `ctx.deps`, in place of the orchestra's own."""
    on_event: Listener | None
    """Awaited with each piece of text, tool call, tool result and approval, as a dict."""
    durable: bool
    """False keeps a run without a session out of the orchestra's database."""


class Orchestra:
    """Runs agents on a fast model and, optionally, a deep one. Models load on first use.

    A model is a hub id, a folder, `NAME@URL` of an OpenAI-compatible server, a `Model`, or None
    (also "none"). "default" reads ORCHESTRA_MODEL or ORCHESTRA_DEEP_MODEL; without those, the
    fast model is Granite 4.0 350M and there is no deep one.

    `store` keeps runs in a SQLite file: True for the one that `orchestra trace` reads, or a path.

    `durable` makes runs and sessions outlast the process: True for a SQLite file in the data
    folder, a path, or a Postgres URL. A session is compacted at `compact_at` tokens.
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
        durable: bool | str | os.PathLike[str] = False,
        deps: Any = None,
        compact_at: int | None = None,
        capture_content: bool | None = None,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
    ) -> None:
        settings = read_settings()
        slots = {
            "fast": _slot(model, settings.model),
            "deep": _slot(deep_model, settings.deep_model),
        }
        self._resources = Resources({tier: s for tier, s in slots.items() if s}, encoders)
        self._limits = limits or Limits()
        self._telemetry = Telemetry(tracer_provider, meter_provider, capture_content)
        if store:
            self.keep_runs(None if store is True else store)
        self.agents: dict[str, Agent[Any, Any]] = {}
        for agent in agents:
            self.register(agent)
        if compact_at is not None and not (isinstance(compact_at, int) and compact_at >= 256):
            raise InputError(f"compact_at is {compact_at!r}. Give 256 tokens or more.")
        self._database = _open_database(durable) if durable else None
        self._manager = RunManager(
            self._resources, self._telemetry, self._find_agent, self._database, deps, compact_at
        )

    async def run(
        self, agent: Agent[In, Out], input: In, **options: Unpack[RunOptions]
    ) -> Result[Out]:
        """Run an agent on an input, and return the result.

        Raises what the agent raises, `TimeoutError` after `timeout` seconds, or `LimitError`.

        A run that needs a person's approval returns at once, with `result.approvals`.
        """
        return (await self.try_run(agent, input, **options)).unless_failed()

    async def try_run(
        self, agent: Agent[In, Out], input: In, **options: Unpack[RunOptions]
    ) -> Result[Out]:
        """Like `run`, but a failure comes back as `result.error`, beside its steps and usage."""
        options["limits"] = options.get("limits") or self._limits
        return await self._manager.start(agent, input, RunSettings(**options))  # type: ignore[arg-type]

    def run_sync(
        self, agent: Agent[In, Out], input: In, **options: Unpack[RunOptions]
    ) -> Result[Out]:
        """`run` for code that cannot await. It works in a notebook, and from many threads."""
        from orchestra.runtime.blocking import wait_for

        return wait_for(partial(self.run, agent, input, **options))

    async def map(
        self,
        agent: Agent[In, Out],
        inputs: Iterable[In],
        *,
        concurrency: int = 64,
        **options: Unpack[RunOptions],
    ) -> Result[list[Out]]:
        """Run the agent on each input, as `Context.map` does, in a run of its own."""
        return await self.run(_Mapper(agent, concurrency), listed(inputs), **options)

    def stream(
        self, agent: Agent[In, Out], input: In, **options: Unpack[RunOptions]
    ) -> AbstractAsyncContextManager[Stream[Out]]:
        """Read what the agent emits as it runs. Leaving the block cancels the run."""

        async def run(listener: Listener) -> Result[Out]:
            own = options.get("on_event")

            async def notify_both(event: dict[str, Any]) -> None:
                await listener(event)
                if own is not None:
                    await own(event)

            heard: RunOptions = {**options, "on_event": notify_both}
            return await self.try_run(agent, input, **heard)

        return open_stream(run)

    async def route(
        self, task: str, *, default: Agent[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Result[Any]:
        """Run the registered agent whose description suits the task, or else `default`."""
        from orchestra.runtime.routing import Dispatcher

        return await self.run(Dispatcher(self.agents, default), task, **options)

    async def approvals(self, session: str | None = None) -> list[Approval]:
        """Return the pending approvals, the oldest first."""
        waiting = await self._manager.approvals()
        return [approval for approval in waiting if session in (None, approval.session)]

    async def approve(
        self,
        approval: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        deps: Any = None,
        on_event: Listener | None = None,
    ) -> Result[Any]:
        """Let a waiting run go on, with any `arguments` changed, until it ends or waits again.

        It raises if the decision is refused. If the run then fails, that is in `result.error`.
        """
        return await self._manager.decide(approval, True, arguments, "", deps, on_event)

    async def deny(
        self, approval: str, reason: str = "", *, deps: Any = None, on_event: Listener | None = None
    ) -> Result[Any]:
        """Like `approve`, but a model is told `reason`, and a pipeline gets a `DeniedError`."""
        return await self._manager.decide(approval, False, None, reason, deps, on_event)

    async def recover(self, deps: Callable[[Result[Any]], Any] | None = None) -> list[Result[Any]]:
        """Go on with every run whose process died or that was cancelled, and give the results.

        `deps` gives the dependencies of a run that began with its own. A run that cannot go on
        here stays `interrupted`, and its result's `error` says why.
        """
        return await recovery.recover_all(self._manager, deps)

    async def keep_recovering(self) -> NoReturn:
        """Call this in a server to keep recovering the runs of any process that dies."""
        await recovery.keep_recovering(self._manager)

    async def result(self, run: str) -> Result[Any]:
        """Return the current result of a run that is durable, has waited, or is in a session."""
        return await self._manager.result_of(*await self._manager.load(run))

    async def runs(self, session: str) -> list[Result[Any]]:
        """A session's runs, the oldest first."""
        store = self._manager.store
        runs = await store.runs_of(checked_session(session))
        return [await self._manager.result_of(store, run) for run in runs]

    async def history(self, session: str) -> list[Message]:
        """A session's conversation, as Chat Completions messages."""
        return copy.deepcopy(await self._manager.store.conversation(checked_session(session)))

    async def forget(self, session: str) -> None:
        """Delete a session and its runs, the waiting ones too. Their traces stay."""
        await self._manager.forget(checked_session(session))

    @property
    def is_durable(self) -> bool:
        return self._database is not None

    @asynccontextmanager
    async def context(
        self,
        name: str,
        *,
        timeout: float | None = None,
        limits: Limits | None = None,
        traceparent: str | None = None,
    ) -> AsyncIterator[Context]:
        """Open a run whose body is the `async with` block, and yield its `Context`."""
        run = RunState(self._resources, StepRecorder(self._telemetry), limits or self._limits)
        run.deps = self._manager.deps
        with run.root(name, traceparent) as frame, frame.time_limit(timeout):
            context = AgentContext(frame, None, None)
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
        """The fast model's options if it is local, else the defaults.

        The record denoiser runs with them too.
        """
        return self._resources.local_options()

    async def load(self, tier: Tier | None = None) -> None:
        """Load all the models, or one tier's, now instead of on first use."""
        for own, slot in self._resources.models.items():
            if tier in (None, own):
                await slot.load()

    def keep_runs(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Store the traces of later runs in a SQLite file, and return its path."""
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
                if self._database is not None:
                    await anyio.to_thread.run_sync(self._database.close)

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

    def _find_agent(self, name: str) -> Agent[Any, Any] | None:
        """Finds an agent by name, to resume a run that another process began."""
        if name in self.agents:
            return self.agents[name]
        if name == "route":
            from orchestra.runtime.routing import Dispatcher

            return Dispatcher(self.agents, None)
        mapped = self.agents.get(name.removeprefix("map "))
        return None if mapped is None else _Mapper(mapped, 64)


class _Mapper(Agent[list[In], list[Out]]):
    def __init__(self, agent: Agent[In, Out], concurrency: int) -> None:
        self.name = f"map {name_of(agent)}"
        self._agent, self._concurrency = agent, concurrency

    async def run(self, ctx: Context, inputs: list[In], /) -> list[Out]:
        return await ctx.map(self._agent, inputs, concurrency=self._concurrency)

    def parse(self, data: Any) -> list[In]:
        return [self._agent.parse(item) for item in data]


def _open_database(choice: bool | str | os.PathLike[str]) -> DurableRuns:
    if find_spec("dbos") is None:
        raise InputError(
            "Durable runs need DBOS, which is not installed. "
            "Install it with `pip install 'orchestra-dllm[durable]'`."
        )
    from orchestra.runtime.durable import DurableRuns

    return DurableRuns(None if isinstance(choice, bool) else choice)


def _slot(choice: ModelChoice, default: str) -> ModelSlot | None:
    if isinstance(choice, os.PathLike):
        return ModelSlot(os.path.abspath(choice))
    if choice == "default":
        choice = default
    return None if choice is None or choice == "none" else ModelSlot(choice)
