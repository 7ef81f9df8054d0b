"""Runs the compactor, ahead of time where possible, so that no request waits long for it.

A preparation that was requested is always used, even if it has to be finished first, so timing
never changes a result.
"""

from __future__ import annotations

import copy
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from anyio import to_thread

from orchestra_agents.coding.compaction.handover import AgentRunner, HandOver, write_hand_over
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.compaction.types import CompactorOutput
from orchestra_agents.coding.session.plan import RequestPlan
from orchestra_agents.coding.session.targets import (
    PreparedCompaction,
    compact_to_target,
    prepare,
    reused,
)
from orchestra_agents.coding.transcripts import Transcript, load_transcript
from orchestra_agents.coding.transcripts.text_mode import UserTurns

logger = logging.getLogger(__name__)

_MAX_DRAFTS = 64
_REFRESH_SHARE = 0.2
"""A prepared compaction is made again once its thread has grown by this share of the target."""


@dataclass(eq=False)
class PendingCompaction:
    """A thread's next compaction."""

    stem: int = 0
    history: bytes = b""
    """The digest of the first `stem` messages. A request must begin with them to use this."""
    size: int = 0
    target: int = 0
    read: Callable[[], Transcript] | None = None
    preparing: Future[PreparedCompaction] | None = None
    written: HandOver = field(default_factory=HandOver)
    has_asked_for_notes: bool = False
    late: tuple[bytes, Future[tuple[CompactorOutput, PreparedCompaction]]] | None = None
    """The request's digest and the job, for a compaction that ran on past its deadline."""


class Lookahead:
    """Prepares compactions in the background.

    Unless `is_eager`, one is prepared only when it is needed, with the same result.
    """

    def __init__(
        self,
        counter: TokenCounter,
        recall_hint: str,
        user_turns: UserTurns,
        keep_thinking: bool,
        is_eager: bool,
    ) -> None:
        self._counter, self._hint, self._is_eager = counter, recall_hint, is_eager
        self._user_turns, self._keep_thinking = user_turns, keep_thinking
        self._lock = threading.RLock()
        self._drafts: dict[tuple[str, str | None], PendingCompaction] = {}
        # More workers would only share the interpreter, and each holds a parsed history.
        self._background = ThreadPoolExecutor(1, "orchestra-lookahead")
        self._foreground = ThreadPoolExecutor(2, "orchestra-compaction")

    def request_preparation(self, plan: RequestPlan, target: int) -> PendingCompaction:
        """Asks for a compaction to be prepared, without waiting for it."""
        with self._lock:
            draft = self._draft(plan)
            if not draft.late and abs(plan.size - draft.size) >= _REFRESH_SHARE * target:
                # The caller may change its messages while the worker reads them.
                document = copy.deepcopy(plan.request.document(plan.view))
                draft.read = partial(self._read, document, plan.thread.rejections)
                draft.size, draft.target = plan.size, target
                self._submit(draft)
        return draft

    async def write_notes(self, draft: PendingCompaction, runner: AgentRunner) -> None:
        if draft.read is None:
            return
        try:
            transcript = await to_thread.run_sync(draft.read)
        except Exception:  # the compaction itself will meet it again, and report it
            return
        written = await write_hand_over(runner, transcript, draft.target)
        if written.failure:
            logger.warning("The model wrote no notes. Its run in the traces says why.")
        with self._lock:
            draft.written = written
            if written.notes and not draft.late and draft in self._drafts.values():
                self._submit(draft)

    def compact(
        self, plan: RequestPlan, trigger: int, target: int, timeout: float | None
    ) -> CompactorOutput:
        """Compacts a request, using whatever was prepared for its thread.

        Raises `TimeoutError` after `timeout` seconds. Work that has started then continues, and the
        thread's next request uses it.
        """
        history = plan.request.prefixes[-1]
        with self._lock:
            draft = self._draft(plan)
            job = draft.late[1] if draft.late and draft.late[0] == history else None
            run = partial(self._compact, plan, copy.copy(draft), trigger, target)
        if timeout is None:
            result, _ = run()
        else:
            job = job or self._foreground.submit(run)
            if not wait([job], max(timeout, 0)).done:
                if not job.cancel():
                    draft.late, draft.read, draft.preparing = (history, job), None, None
                raise TimeoutError
            draft.late = None
            result, _ = job.result()
        with self._lock:
            self._drafts.pop((plan.thread.id, plan.thread.latest), None)
        return result

    def wait(self) -> None:
        """Blocks until every requested preparation has finished."""
        self._background.submit(int).result()

    def close(self) -> None:
        for workers in (self._background, self._foreground):
            workers.shutdown(wait=False, cancel_futures=True)

    def _draft(self, plan: RequestPlan) -> PendingCompaction:
        """Returns the thread's pending compaction, or a new one if the history has diverged.

        Forks share a thread's id, but must not share its notes.
        """
        key, request = (plan.thread.id, plan.thread.latest), plan.request
        draft = self._drafts.pop(key, None)
        if draft is None or request.prefixes[draft.stem : draft.stem + 1] != [draft.history]:
            draft = PendingCompaction()
        draft.stem, draft.history = request.stem, request.prefixes[request.stem]
        self._drafts[key] = draft
        if len(self._drafts) > _MAX_DRAFTS:
            _cancel(self._drafts.pop(next(iter(self._drafts))))
        return draft

    def _submit(self, draft: PendingCompaction) -> None:
        _cancel(draft)
        if self._is_eager:
            draft.preparing = self._background.submit(self._prepare, copy.copy(draft))

    def _prepare(self, draft: PendingCompaction) -> PreparedCompaction:
        assert draft.read is not None
        notes = draft.written.notes
        return prepare(
            draft.read(), draft.target, self._counter, notes=notes, recall_hint=self._hint
        )

    def _prepared(self, draft: PendingCompaction) -> PreparedCompaction | None:
        try:
            if draft.late:
                return draft.late[1].result()[1]
            if draft.preparing and not draft.preparing.cancel():
                return draft.preparing.result()
            return self._prepare(draft) if draft.read else None
        except Exception:  # the compaction itself will meet it again, and report it
            return None

    def _compact(
        self, plan: RequestPlan, draft: PendingCompaction, trigger: int, target: int
    ) -> tuple[CompactorOutput, PreparedCompaction]:
        prepared = self._prepared(draft)
        transcript = self._read(plan.request.document(plan.view), plan.thread.rejections)
        result = compact_to_target(
            transcript,
            trigger,
            target,
            self._counter,
            keep_thinking=self._keep_thinking,
            recall_hint=self._hint,
            prepared=prepared,
        )
        draft.written.report(result)
        return result, reused(result, transcript)

    def _read(self, document: Any, rejections: int) -> Transcript:
        transcript = load_transcript(document, user_turns=self._user_turns, reads_logs=False)
        # A router's model alias does not say whether thinking must be dropped or kept, so after a
        # refusal the other choice is tried.
        transcript.binds_thinking ^= bool(rejections % 2)
        return transcript


def _cancel(draft: PendingCompaction) -> None:
    if draft.preparing is not None:
        draft.preparing.cancel()
