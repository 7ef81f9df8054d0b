"""Executes one attempt at a run: calls its agent, notifies its listener and saves the outcome."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import anyio

from orchestra.runtime import conversation
from orchestra.runtime.approvals import as_json
from orchestra.runtime.context import AgentContext
from orchestra.runtime.failures import SavedError
from orchestra.runtime.frame import Frame, Listener
from orchestra.runtime.journal import JournalEntry, RunSuspended, is_suspension
from orchestra.runtime.result import Result
from orchestra.runtime.saved import AttemptLog, RunStore, SavedRun
from orchestra.runtime.tool_calls import changed
from orchestra.tracing.resumption import ResumableRecorder, flattened
from orchestra.tracing.step import Step
from orchestra_agents.agent import Agent
from orchestra_engine.errors import InputError, OrchestraError
from orchestra_engine.request import Message

if TYPE_CHECKING:
    from orchestra.runtime.manager import RunManager

_SAVE_STEPS_SECONDS = 0.2


class Execution:
    """One attempt at a run, from its first step until its outcome is saved."""

    def __init__(
        self,
        manager: RunManager,
        store: RunStore,
        saved: SavedRun,
        frame: Frame,
        agent: Agent[Any, Any],
        on_event: Listener | None,
    ) -> None:
        self.saved = saved
        self.conversation: list[Message] | None = None
        """The session's messages, which nobody else changes while this attempt lasts."""
        self._manager, self._store, self._frame, self._agent = manager, store, frame, agent
        self._attempt: AttemptLog | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._said: list[str] = []
        self._already_streamed = saved.said
        """What earlier attempts streamed, and this one has not repeated yet."""
        frame.run.listener = on_event

    async def begin(self, stack: AsyncExitStack) -> None:
        attempt = await self._store.begin(replace(self.saved, steps=flattened([self._frame.step])))
        stack.push_async_callback(shielded, attempt.abandon)
        await self.join(attempt)

    async def join(self, attempt: AttemptLog) -> None:
        run, self._attempt = self._frame.run, attempt
        recorder = run.recorder

        async def save(entry: JournalEntry) -> None:
            steps = recorder.take_changes() if isinstance(recorder, ResumableRecorder) else ()
            await attempt.save(entry, steps)

        run.journal.save = save
        if self._store is self._manager.database and isinstance(recorder, ResumableRecorder):
            self._keep_saving_steps(attempt, recorder)
        if self._store is self._manager.database or self.saved.attempt > 1:
            self._manager.hold(self.saved.id, self._agent, run.deps)

    def _keep_saving_steps(self, attempt: AttemptLog, recorder: ResumableRecorder) -> None:
        """Saves finished steps on a timer, between the saves of journal entries.

        A sub-agent's step ends after its last call is saved, and the next call may be far off.
        """
        if recorder.has_unsaved_success:
            attempt.save_steps(recorder.take_changes())
        self._timer = asyncio.get_running_loop().call_later(
            _SAVE_STEPS_SECONDS, self._keep_saving_steps, attempt, recorder
        )

    async def run(self, input: Any, prepare: Callable[[], Awaitable[None]] | None) -> Result[Any]:
        frame, run = self._frame, self._frame.run
        output, error = None, None
        run.journal.can_wait = True
        try:
            with frame, frame.time_limit(self.saved.timeout):
                if prepare is not None:
                    await prepare()
                if run.listener is not None:
                    await run.notify(
                        {"type": "run", "id": self.saved.id, "trace": frame.step.trace_id}
                    )
                output = await self._serve(input)
                if self._store is self._manager.database:
                    kept = as_json(output, f"The output of {self.saved.agent}")
                    self.saved = replace(self.saved, output=kept)
        except RunSuspended:
            pass
        except Exception as failure:
            error = failure
        finally:
            run.journal.save = None
            if self._timer is not None:
                self._timer.cancel()
        is_waiting = frame.step.status == "waiting"
        saved = self.saved
        if run.journal.fault is None and (self._attempt is not None or is_waiting):
            with anyio.CancelScope(shield=True):
                try:
                    saved = await self._keep(input, output, error)
                except OrchestraError as failure:
                    return Result(error=failure, steps=frame.step)
        elif self._said:
            saved = replace(saved, said="".join(self._said))
        return result_from(saved, frame.step, output, error)

    async def _serve(self, input: Any) -> Any:
        frame, saved, journal = self._frame, self.saved, self._frame.run.journal
        if saved.history and conversation.is_messages(input):
            is_plain = isinstance(input[0], dict)
            input = [*saved.history, *conversation.turn_of(input)]
            input = input if is_plain else self._agent.parse(input)
        has_listener = frame.run.listener is not None or (
            saved.session is not None and self._agent.output_adapter.core_schema["type"] == "none"
        )
        history = copy.deepcopy(saved.history) if saved.history else []
        context = AgentContext(frame, self._emit if has_listener else None, history)
        try:
            output = await context.serve(self._agent, input)
        except BaseException as error:
            is_paused = frame.call_path.asks or journal.fault
            if not (is_suspension(error) or (is_paused and isinstance(error, Exception))):
                raise
        else:
            if not (frame.call_path.asks or journal.fault):
                return self._checked(output)
        await journal.close()
        raise journal.fault or RunSuspended

    def _checked(self, output: Any) -> Any:
        """Returns the output, unless the replay never reached the call that was just approved.

        In that case it raises, because the run must not count as a success.
        """
        journal = self._frame.run.journal
        ask = max(journal.asks, key=lambda ask: ask.decided or 0, default=None)
        is_approved = ask is not None and ask.approval.decision in ("approved", "edited")
        if ask is not None and is_approved and journal.earlier_asks.get(ask.key) is ask:
            how = f"it no longer comes to the approved {ask.approval.name!r:.60}"
            journal.fault = changed(self._frame, how)
            raise journal.fault
        return output

    async def _emit(self, text: str) -> None:
        self._said.append(text)
        if self._already_streamed:
            repeated = self._already_streamed[: len(text)]
            if text.startswith(repeated):
                text, self._already_streamed = (
                    text[len(repeated) :],
                    self._already_streamed[len(repeated) :],
                )
            else:
                self._already_streamed = ""
        if text:
            await self._frame.run.notify({"type": "text", "text": text})

    async def _keep(self, input: Any, output: Any, error: Exception | None) -> SavedRun:
        frame, manager, journal = self._frame, self._manager, self._frame.run.journal
        is_waiting = frame.step.status == "waiting"
        saved = replace(
            self.saved,
            status=frame.step.status,
            steps=flattened(frame.step),
            asks=journal.asks,
            pending=[ask.approval.id for ask in journal.pending] if is_waiting else [],
            said="".join(self._said) or self.saved.said,
            output=self.saved.output if self._store is manager.database else output,
            failure=None if error is None else SavedError.of(error),
        )
        messages = None
        if self.conversation is not None:
            added = self._additions(saved, input, output)
            messages = [*self.conversation, *(message for part in added for message in part)]
            saved = replace(saved, remembered=[*saved.remembered, *added])
        if is_waiting:
            manager.hold(saved.id, self._agent, frame.run.deps)
        else:
            saved = replace(saved, history=[], remembered=[])
        if self._attempt is None:  # a plain run is kept only once it waits
            self._attempt = await self._store.begin(saved)
            for entry in journal.entries.values():
                await self._attempt.save(entry, ())
        if is_waiting and self._store is manager.database:  # another process may go on at once
            await anyio.to_thread.run_sync(manager.flush_traces)
        await self._attempt.end(saved, messages)
        if not is_waiting:
            manager.release(saved.id)
        return saved

    def _additions(self, saved: SavedRun, input: Any, output: Any) -> list[list[Message]]:
        """Returns the groups of messages that this attempt adds to its session.

        A failed run adds nothing, unless it had waited or its model had called tools.
        """
        parts = [part for part in self._frame.run.remembered if part not in saved.remembered]
        if saved.status == "waiting":
            reply = conversation.waiting_notice(saved.approvals)
        elif saved.status == "ok":
            reply = conversation.reply_of(output, saved.said)
        else:
            reply = conversation.FAILURE_NOTICE if saved.remembered else ""
        if reply:
            parts.append([{"role": "assistant", "content": reply}])
        return parts if saved.remembered or not parts else [conversation.turn_of(input), *parts]


def result_from(saved: SavedRun, root: Step, output: Any, error: Exception | None) -> Result[Any]:
    approvals = saved.approvals
    if error is None and root.status == "waiting":
        waited = ", ".join(f"{each.name!r:.60} ({each.id})" for each in approvals[:3])
        error = InputError(
            f"The run {saved.id} has no output yet: it waits for the approval of {waited}. "
            "Approve or deny that."
        )
    elif error is None and root.status != "ok":
        error = InputError(f"The run {saved.id} has no output yet: it is {root.status}. Ask later.")
    return Result(output, error, steps=root, approvals=approvals, _said=saved.said)


async def notify_approvals(result: Result[Any], listener: Listener | None) -> Result[Any]:
    """Tells the listener of each approval that the run waits for, and returns the result.

    Call it after the run's lock is released, so that the listener can decide at once.
    """
    if listener is not None and result.status == "waiting":
        for approval in result.approvals:
            await listener({"type": "approval", **asdict(approval)})
    return result


async def shielded(call: Callable[..., Awaitable[None]], *arguments: Any) -> None:
    with anyio.CancelScope(shield=True):
        await call(*arguments)
