"""Runs the compactor: ahead of time where it can, so that no request waits long for it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from orchestra.proxy.state import State, Thread, new_id
from orchestra_agents.compactor import Compaction, Note
from orchestra_agents.compactor.handover import write_hand_over
from orchestra_agents.compactor.targets import Prepared, compact_to_target, prepare
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.transcripts import Transcript, load_transcript

if TYPE_CHECKING:
    from orchestra.runtime import Orchestra

logger = logging.getLogger(__name__)

_MAX_DRAFTS = 64
_REFRESH_SHARE = 0.2
"""Of the target. A draft is made again when its thread has grown by this much."""


@dataclass(eq=False)
class _Draft:
    """A thread's next compaction."""

    id: str = field(default_factory=new_id)
    size: int = 0
    body: dict[str, Any] | None = None
    """The request to prepare from, until that has begun."""
    target: int = 0
    prepared: Prepared | None = None
    notes: Sequence[Note] | None = None
    is_running: bool = False


class Lookahead:
    def __init__(self, state: State, tasks: TaskGroup, runner: Orchestra | None = None) -> None:
        self.counter = TokenCounter()
        self._state, self._tasks, self._runner = state, tasks, runner
        self._drafts: dict[tuple[str, str | None], _Draft] = {}
        # More workers would only share the interpreter, and each holds a parsed history.
        # A pool, unlike a limiter, also bounds the work that has been given up on.
        self._background = anyio.CapacityLimiter(1)
        self._foreground = ThreadPoolExecutor(2, "orchestra-compaction")

    @property
    def is_idle(self) -> bool:
        return not any(draft.is_running for draft in self._drafts.values())

    def want(self, thread: Thread, body: dict[str, Any], size: int, target: int) -> None:
        """Returns at once."""
        key = thread.id, thread.checkpoint
        draft = self._drafts[key] = self._drafts.pop(key, _Draft())
        if len(self._drafts) > _MAX_DRAFTS:
            self._drafts.pop(next(iter(self._drafts))).body = None
        if abs(size - draft.size) >= _REFRESH_SHARE * target:
            draft.body, draft.size, draft.target = body, size, target
            if not draft.is_running:
                draft.is_running = True
                self._tasks.start_soon(self._refresh, draft)

    async def compact(
        self, thread: Thread, body: dict[str, Any], trigger: int, target: int, patience: float
    ) -> tuple[str, Compaction]:
        """Also gives the id of the folder that the result names for its omitted text."""
        key, asked = (thread.id, thread.checkpoint), time.monotonic()
        draft = self._drafts.pop(key, _Draft())
        draft.body = None
        hint, prepared = self._state.recall_hint(draft.id), draft.prepared

        def run() -> Compaction:
            if prepared is None and time.monotonic() - asked > patience:
                raise TimeoutError  # it would end late, and make those behind it late as well
            return compact_to_target(
                _read(body), trigger, target, self.counter, recall_hint=hint, prepared=prepared
            )

        try:
            return draft.id, await asyncio.wrap_future(self._foreground.submit(run))
        except BaseException:
            draft.size = 0
            self._drafts.setdefault(key, draft)
            raise

    async def _refresh(self, draft: _Draft) -> None:
        try:
            while (body := draft.body) is not None:
                await to_thread.run_sync(
                    self._prepare, draft, abandon_on_cancel=True, limiter=self._background
                )
                if self._runner is not None and draft.notes is None:
                    transcript = await to_thread.run_sync(_read, body)
                    written = await write_hand_over(self._runner, transcript, draft.target)
                    draft.notes = written.notes
                    if written.failure:
                        logger.warning("The model wrote no notes. Its run in the traces says why.")
                    if written.notes and draft in self._drafts.values():
                        draft.body = draft.body or body
        except Exception as error:  # the compaction itself will meet it again, and report it
            logger.debug("Preparing a compaction raised %s.", type(error).__name__)
        finally:
            draft.is_running = False

    def _prepare(self, draft: _Draft) -> None:
        body, draft.body = draft.body, None
        if body is not None:
            hint, notes = self._state.recall_hint(draft.id), draft.notes or ()
            draft.prepared = prepare(
                _read(body), draft.target, self.counter, notes=notes, recall_hint=hint
            )


def _read(body: dict[str, Any]) -> Transcript:
    return load_transcript(body, reads_logs=False)
