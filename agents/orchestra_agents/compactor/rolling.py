"""Compacts a running agent's conversation.

It does so rarely, ahead of time, and without breaking the prompt cache.
"""

from __future__ import annotations

import copy
import threading
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from orchestra_agents.coding.compaction.archive import Archive
from orchestra_agents.coding.compaction.handover import AgentRunner
from orchestra_agents.coding.compaction.header.text import RECALL_HINT
from orchestra_agents.coding.compaction.types import CompactorOutput
from orchestra_agents.coding.session import MemoryStore, ModelRequest, Policy, RequestPlan, Session
from orchestra_agents.coding.session.lookahead import PendingCompaction
from orchestra_agents.coding.transcripts.text_mode import UserTurns
from orchestra_engine.hub import BUDGET_TOKENIZER


class RollingCompactor:
    """Keeps one conversation under `trigger` tokens, by compacting it to `target` when it is over.

    Call `fit` before each model call, with the whole history or with its last result and the new
    messages. Notes are written only inside `async with`, and only if the `runner` has a capable
    model. Without them, the same calls always give the same results.
    """

    def __init__(
        self,
        *,
        trigger: int,
        target: int,
        runner: AgentRunner | None = None,
        archive: Archive | None = None,
        user_turns: UserTurns = "auto",
        keep_thinking: bool = False,
        tokenizer: str = BUDGET_TOKENIZER,
        recall_hint: str = RECALL_HINT,
    ) -> None:
        self.trigger, self.target = trigger, target
        self.archive = Archive() if archive is None else archive
        self.compactions = 0
        self.last: CompactorOutput | None = None
        self._session = Session(
            MemoryStore(recall_hint),
            Policy.of(trigger, target),
            tokenizer=tokenizer,
            user_turns=user_turns,
            keep_thinking=keep_thinking,
            is_strict=True,
        )
        self._runner, self._user_turns = runner, user_turns
        self._lock = threading.Lock()
        self._archived: str | None = None
        """Identifies the latest compaction whose omitted steps are in the archive."""
        self._tasks: TaskGroup | None = None
        self._noting: anyio.Event | None = None

    async def fit(self, messages: Any) -> Any:
        """Returns what to send, in the form given: a message list or a request body."""
        view, draft = await to_thread.run_sync(self._fit, messages)
        if self._tasks and self._runner and draft:
            self._noting = anyio.Event()
            self._tasks.start_soon(self._write_notes, draft, self._runner, self._noting)
        return view

    def fit_sync(self, messages: Any) -> Any:
        """The same as `fit`, for code that cannot await. It never asks a model for notes."""
        return self._fit(messages)[0]

    async def idle(self) -> None:
        """Wait for the work in the background."""
        if self._noting is not None:
            await self._noting.wait()
        await to_thread.run_sync(self._session.lookahead.wait)

    async def __aenter__(self) -> Self:
        self._tasks = await anyio.create_task_group().__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        tasks, self._tasks = self._tasks, None
        assert tasks is not None
        tasks.cancel_scope.cancel()
        # The body's error is not handed to the task group, which would wrap it in a group.
        await tasks.__aexit__(None, None, None)

    def _fit(self, messages: Any) -> tuple[Any, PendingCompaction | None]:
        request, session = ModelRequest.of(messages), self._session
        if not request.messages:
            return messages, None
        with self._lock:
            session.policy = Policy.of(self.trigger, self.target)
            self._follow(session.read(request))
            plan, draft = session.fit(request)
            view = copy.deepcopy(plan.view) if plan.checkpoint else list(plan.view)
            if plan.compaction is not None:
                self.archive.add(plan.compaction.omitted)
                self.last, self._archived = plan.compaction, plan.thread.latest
                self.compactions += 1
            if plan.checkpoint is not None:  # the caller may go on from the view itself
                own = replace(plan.thread, checkpoint=None)
                session.store.note(request.with_messages(view), own)
        return request.document(view), draft

    def _follow(self, plan: RequestPlan) -> None:
        """Rebuilds the archive if the history's latest compaction is not the archived one.

        After an edit or a rewind, step numbers mean other steps.
        """
        if plan.thread.latest != self._archived:
            self._archived = plan.thread.latest
            self.archive.steps.clear()
            if plan.checkpoint is not None:
                self.archive.add(plan.checkpoint.omitted_steps(plan.request, self._user_turns))

    async def _write_notes(
        self, draft: PendingCompaction, runner: AgentRunner, done: anyio.Event
    ) -> None:
        try:
            await self._session.lookahead.write_notes(draft, runner)
        finally:
            done.set()
