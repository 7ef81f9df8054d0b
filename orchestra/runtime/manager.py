"""Starts runs, stores those that wait or belong to a session, and resumes them."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import anyio
from pydantic import PydanticUserError, ValidationError

from orchestra.runtime import conversation
from orchestra.runtime.approvals import (
    Approval,
    ApprovalRecord,
    ConflictError,
    NotFoundError,
    as_json,
)
from orchestra.runtime.context import name_of
from orchestra.runtime.execution import Execution, notify_approvals, result_from, shielded
from orchestra.runtime.frame import Frame, Listener, RunState
from orchestra.runtime.limits import Limits
from orchestra.runtime.resources import Resources
from orchestra.runtime.result import Result
from orchestra.runtime.saved import MemoryRuns, RunStore, SavedRun, session_lock
from orchestra.tracing import conventions
from orchestra.tracing.recorder import StepRecorder
from orchestra.tracing.resumption import ResumableRecorder, flattened, tree_of
from orchestra.tracing.step import Step
from orchestra.tracing.telemetry import Telemetry
from orchestra_agents.agent import Agent
from orchestra_engine.errors import InputError, OrchestraError
from orchestra_engine.request import Message

MAX_INTERRUPTIONS = 10
_LARGEST_TRIGGER = 16_000
_SMALLEST_TRIGGER = 256
_LOCK_POLL_SECONDS = 0.02
_RUN_ID = re.compile(r"[0-9a-f]{16}")


@dataclass(kw_only=True)
class RunSettings:
    """The caller's options for one run."""

    limits: Limits
    timeout: float | None = None
    traceparent: str | None = None
    session: str | None = None
    history: Sequence[Message] = ()
    deps: Any = None
    on_event: Listener | None = None
    durable: bool = True
    """Whether to save the run in the orchestra's database, if it has one."""


class RunManager:
    def __init__(
        self,
        resources: Resources,
        telemetry: Telemetry,
        find_agent: Callable[[str], Agent[Any, Any] | None],
        database: RunStore | None,
        deps: Any,
        compact_at: int | None,
    ) -> None:
        self.memory = MemoryRuns()
        self.database = database
        self.store: RunStore = database or self.memory
        """The store that holds sessions."""
        self.deps = deps
        self._stores = [self.memory] if database is None else [self.memory, database]
        self._resources, self._telemetry = resources, telemetry
        self._find_agent = find_agent
        self._compact_at = compact_at
        self._unended: dict[str, tuple[Agent[Any, Any], Any]] = {}
        """The agent and the dependencies of each kept run that this process has left unended."""

    async def start(self, agent: Agent[Any, Any], input: Any, options: RunSettings) -> Result[Any]:
        await anyio.lowlevel.checkpoint()
        name, session = name_of(agent), options.session
        is_durable = self.database is not None and (options.durable or session is not None)
        if session is not None:
            conversation.checked_session(session)
        if options.history and not conversation.is_messages(list(options.history)):
            raise InputError(f"history is {options.history!r:.60}. Give a list of chat messages.")
        kept = _input_as_json(agent, input) if is_durable else input
        recorder = (ResumableRecorder if is_durable else StepRecorder)(self._telemetry)
        run = RunState(self._resources, recorder, options.limits)
        run.session, run.deps = session, self.deps if options.deps is None else options.deps
        frame = run.root(name, options.traceparent)
        if session is not None:
            frame.step.attributes[conventions.SESSION] = session
        saved = SavedRun(
            id=frame.step.span_id,
            agent=name,
            input=copy.copy(kept) if isinstance(kept, list | dict) else kept,
            steps=[frame.step],
            limits=options.limits,
            timeout=options.timeout,
            session=session,
            history=list(options.history),
            has_own_deps=options.deps is not None,
        )
        store = self.store if is_durable else self.memory
        input = agent.parse(kept) if is_durable else input  # as a later attempt will see it
        execution = Execution(self, store, saved, frame, agent, options.on_event)
        if not is_durable and session is None:
            return await notify_approvals(await execution.run(input, None), options.on_event)
        async with AsyncExitStack() as stack:

            async def prepare() -> None:
                await _lock(store, saved.lock, stack)
                if session is not None:
                    history = await self._history(frame, session)
                    execution.saved = replace(saved, history=[*saved.history, *history])
                    execution.conversation = history
                await execution.begin(stack)

            result = await execution.run(input, prepare)
        return await notify_approvals(result, options.on_event)

    async def decide(
        self,
        approval_id: str,
        approved: bool,
        arguments: Mapping[str, Any] | None,
        reason: str,
        deps: Any,
        on_event: Listener | None,
    ) -> Result[Any]:
        store, saved, ask = await self._pending(approval_id)
        ask = ask.decide(approved, arguments, reason)
        async with AsyncExitStack() as stack:
            await _lock(store, saved.lock, stack)
            _, saved, _ = await self._pending(approval_id)  # another may have come first
            saved = replace(
                saved,
                asks=[ask if old.approval.id == approval_id else old for old in saved.asks],
                pending=[other for other in saved.pending if other != approval_id],
                interruptions=0,
            )
            result = await self._resume(store, saved, deps, on_event, stack)
        return await notify_approvals(result, on_event)

    async def recover(self, store: RunStore, saved: SavedRun, deps: Any) -> Result[Any] | None:
        """Resumes an interrupted run. Returns None if it is still alive, or has ended meanwhile."""
        if not await store.try_lock(saved.lock):
            return None
        async with AsyncExitStack() as stack:
            stack.push_async_callback(shielded, store.unlock, saved.lock)
            latest = await store.load(saved.id)
            if latest is None or latest.status != "running":
                return None
            latest = replace(latest, interruptions=latest.interruptions + 1)
            return await self._resume(store, latest, deps, None, stack)

    async def unended(self) -> list[tuple[RunStore, SavedRun]]:
        return [(store, run) for store in self._stores for run in await store.unended()]

    async def approvals(self) -> list[Approval]:
        runs = [run for store in self._stores for run in await store.waiting()]
        return sorted((each for run in runs for each in run.approvals), key=lambda a: a.asked)

    async def load(self, run_id: str) -> tuple[RunStore, SavedRun]:
        for store in self._stores if _RUN_ID.fullmatch(str(run_id)) else ():
            if (saved := await store.load(run_id)) is not None:
                return store, saved
        raise NotFoundError(f"There is no run {run_id!r:.60}. {self._where_to_look()}")

    async def result_of(self, store: RunStore, saved: SavedRun) -> Result[Any]:
        if saved.status == "running" and await store.try_lock(saved.lock):
            try:
                saved = await store.load(saved.id) or saved
            finally:
                await shielded(store.unlock, saved.lock)
            saved = replace(saved, status="interrupted") if saved.status == "running" else saved
        root, output = tree_of(saved.steps), saved.output
        root.status = saved.status
        agent = self._find_agent(saved.agent)
        if agent is not None and saved.status == "ok" and store is self.database:
            with suppress(ValidationError):  # its type has changed since, so it stays JSON
                output = agent.output_adapter.validate_python(output)
        return result_from(saved, root, output, saved.failure.error() if saved.failure else None)

    async def forget(self, session: str) -> None:
        async with AsyncExitStack() as stack:
            await _lock(self.store, session_lock(session), stack)
            await self.store.forget(session)

    def hold(self, run_id: str, agent: Agent[Any, Any], deps: Any) -> None:
        self._unended[run_id] = agent, deps

    def release(self, run_id: str) -> None:
        self._unended.pop(run_id, None)

    def flush_traces(self) -> None:
        if self._telemetry.writer is not None:
            self._telemetry.writer.flush()

    async def _pending(self, approval_id: str) -> tuple[RunStore, SavedRun, ApprovalRecord]:
        unknown = f"There is no approval {approval_id!r:.60}."
        if not isinstance(approval_id, str):
            raise InputError(f"{unknown} Give an id, such as result.approvals[0].id.")
        try:
            store, saved = await self.load(approval_id.partition("-")[0])
        except NotFoundError:
            raise NotFoundError(f"{unknown} {self._where_to_look()}") from None
        ask = next((ask for ask in saved.asks if ask.approval.id == approval_id), None)
        if ask is None:
            waited = ", ".join(saved.pending[:5]) or "none"
            raise NotFoundError(f"{unknown} The approvals that its run waits for are: {waited}.")
        if approval_id not in saved.pending:
            fate = f"was {ask.approval.decision} already" if ask.decided else "is no longer needed"
            raise ConflictError(
                f"The approval {approval_id} {fate}, and nothing was changed. "
                f"Look up the run {saved.id} for its outcome."
            )
        return store, saved, ask

    async def _resume(
        self,
        store: RunStore,
        saved: SavedRun,
        deps: Any,
        on_event: Listener | None,
        stack: AsyncExitStack,
    ) -> Result[Any]:
        """Runs the next attempt of a saved run, replaying its journal.

        The checks come before the attempt is saved, so a refusal never records a decision.
        """
        agent, held = self._unended.get(saved.id) or (self._find_agent(saved.agent), None)
        if agent is None:
            raise InputError(
                f"The run {saved.id} belongs to the agent {saved.agent!r}, which this orchestra "
                "does not have. Give it in Orchestra(agents=[...])."
            )
        deps = held if deps is None else deps
        if deps is None and saved.has_own_deps:
            raise InputError(
                f"The run {saved.id} began with deps of its own, which are never stored. "
                "Give them again, as deps=."
            )
        input = agent.parse(saved.input) if store is self.database else saved.input
        saved = replace(
            saved, attempt=saved.attempt + 1, status="running", steps=_decided_steps(saved)
        )
        history = None if saved.session is None else await store.conversation(saved.session)
        attempt = await store.begin(saved)
        stack.push_async_callback(shielded, attempt.abandon)

        recorder = ResumableRecorder(self._telemetry)
        run = RunState(self._resources, recorder, saved.limits)
        run.session, run.deps = saved.session, self.deps if deps is None else deps
        frame, journal = run.frame_of(*recorder.resume_root(saved.steps[0])), run.journal
        journal.earlier = {entry.key: entry for entry in attempt.entries}
        journal.asks = list(saved.asks)
        journal.earlier_asks = {ask.key: ask for ask in saved.asks}
        journal.on_replay = lambda: recorder.note_replay(
            is_last=not (journal.earlier or journal.earlier_asks)
        )
        has_calls = bool(attempt.entries or saved.asks)
        recorder.adopt([*attempt.steps, *saved.steps], saved.attempt, has_calls)
        run.meter.restore(frame.step.usage)
        execution = Execution(self, store, saved, frame, agent, on_event)
        execution.conversation = history

        async def prepare() -> None:
            await execution.join(attempt)
            if saved.interruptions > MAX_INTERRUPTIONS:
                raise OrchestraError(
                    f"The run {saved.id} was interrupted {MAX_INTERRUPTIONS} times in a row, and "
                    "is given up. Look for a step that ends the process."
                )

        return await execution.run(
            copy.copy(input) if isinstance(input, list | dict) else input, prepare
        )

    async def _history(self, frame: Frame, session: str) -> list[Message]:
        messages = await self.store.conversation(session)
        # No token is shorter than a byte, so a short conversation never loads the tokenizer.
        size = len(ascii(messages))
        if size <= (self._compact_at or _SMALLEST_TRIGGER):
            return messages
        trigger = self._compact_at or await self._trigger()
        if size <= trigger:
            return messages
        with frame.open("code", "fit history", {}):
            return await anyio.to_thread.run_sync(conversation.compacted, messages, trigger)

    async def _trigger(self) -> int:
        """Returns the number of tokens at which a session is compacted.

        That is half the smallest window of the loaded models, and at most `_LARGEST_TRIGGER`.
        """
        slots = self._resources.models.values()
        windows = [slot.capabilities.context_window for slot in slots if slot.capabilities]
        return min([_LARGEST_TRIGGER, *(window // 2 for window in windows if window)])

    def _where_to_look(self) -> str:
        if self.database is None:
            return "Check the id. Without durable=, a run does not outlast its process."
        return "Check the id, and that this is the database that the run began in."


def _decided_steps(saved: SavedRun) -> list[Step]:
    """Returns copies of a resumed run's steps, updated with the decisions made so far.

    An approval's step lasts until its decision.
    """
    asks = {ask.approval.id: ask for ask in saved.asks}
    steps = flattened(saved.steps)
    for step in steps:
        ask = asks.get(step.attributes.get("approval", "")) if step.kind == "approval" else None
        if ask is not None and ask.decided is not None:
            step.attributes["decision"] = ask.approval.decision
            step.duration_ns = max(round(ask.decided * 1e9) - step.start_ns, 0)
        if step.status == "waiting" and not (ask and ask.approval.id in saved.pending):
            step.status = "ok"
    return steps


def _input_as_json(agent: Agent[Any, Any], input: Any) -> Any:
    """Returns the input as JSON, and raises if a later attempt could not restore it from that."""
    try:
        value = agent.parse(input)
    except (PydanticUserError, NameError) as error:
        raise InputError(
            f"A durable run keeps its input as JSON, and that of {agent.name} cannot be. "
            "Annotate it with a type that pydantic knows, and pass anything else as deps."
        ) from error
    data = as_json(value, f"The input of {agent.name}")
    if not _is_alike(agent.parse(data), value):
        raise InputError(
            f"The input of {agent.name}, a {type(value).__name__}, would not come back from JSON "
            "as it is. Annotate the agent's input with its type."
        )
    return data


def _is_alike(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_is_alike, one, other))
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_is_alike(one[key], other[key]) for key in one)
    return isinstance(other, type(one))


async def _lock(store: RunStore, name: str, stack: AsyncExitStack) -> None:
    while True:
        with anyio.CancelScope(shield=True):
            if await store.try_lock(name):
                stack.push_async_callback(shielded, store.unlock, name)
                return
        await anyio.sleep(_LOCK_POLL_SECONDS)
