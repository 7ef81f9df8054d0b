"""Compaction for a running agent: rarely, prepared ahead, and with stable bytes in between."""

from __future__ import annotations

import copy
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from types import TracebackType
from typing import Any, Self

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from orchestra_agents.compactor.archive import Archive
from orchestra_agents.compactor.compaction import transcript_tokens
from orchestra_agents.compactor.handover import HandOver, Runner, write_hand_over
from orchestra_agents.compactor.header import RECALL_HINT
from orchestra_agents.compactor.history import comparable
from orchestra_agents.compactor.targets import (
    Prepared,
    check_limits,
    compact_to_target,
    prepare,
    starts_with,
)
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.compactor.types import Compaction
from orchestra_agents.transcripts import Transcript, load_transcript
from orchestra_agents.transcripts.load import split_request
from orchestra_agents.transcripts.text_mode import UserTurns
from orchestra_engine.hub import BUDGET_TOKENIZER
from orchestra_engine.request import Message

_PREPARE_AT, _NOTES_AT = 0.3, 0.6
"""How far from the target to the trigger the conversation is when each begins."""
_STRIDE = 0.15
"""A compaction is prepared again when the conversation has grown by this share of the target."""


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
        runner: Runner | None = None,
        archive: Archive | None = None,
        user_turns: UserTurns = "auto",
        keep_thinking: bool = False,
        tokenizer: str = BUDGET_TOKENIZER,
        recall_hint: str = RECALL_HINT,
    ) -> None:
        check_limits(trigger, target)
        self.trigger, self.target = trigger, target
        self.archive = Archive() if archive is None else archive
        self.compactions = 0
        self.last: Compaction | None = None
        self._runner, self._tokenizer, self._recall_hint = runner, tokenizer, recall_hint
        self._user_turns, self._keep_thinking = user_turns, keep_thinking
        self._lock = threading.RLock()
        self._worker = ThreadPoolExecutor(1, "orchestra-compactor")
        self._tasks: TaskGroup | None = None
        self._noting: anyio.Event | None = None
        self._covered: list[Message] = []
        self._compacted: list[Message] = []
        self._preparing: Future[Prepared] | None = None
        self._wants_notes = self._has_asked = False
        self._forget()

    async def fit(self, messages: Any) -> Any:
        """What to send: a message list for a list, a request body for a request body."""
        view = await to_thread.run_sync(self.fit_sync, messages)
        is_free = self._noting is None or self._noting.is_set()
        if self._tasks and self._runner and is_free and self._wants_notes and not self._has_asked:
            self._has_asked, self._noting = True, anyio.Event()
            self._tasks.start_soon(self._write_notes, self._runner, self._noting)
        return view

    def fit_sync(self, messages: Any) -> Any:
        """`fit` for code that cannot await. It starts no notes."""
        given, body = split_request(messages)
        key = "messages" if body is None or "messages" in body else "input"
        with self._lock:
            view = self._view(given)
            if not view:
                return messages
            request = view if body is None else body | {key: view}
            transcript = self._read(request)
            size = transcript_tokens(transcript, self._counter)
            if size > self.trigger:
                self._compact(transcript)
                self._covered, view = copy.deepcopy(given), copy.deepcopy(self._compacted)
            else:
                self._look_ahead(request, size)
        return view if body is None else body | {key: view}

    async def idle(self) -> None:
        """Wait for the work in the background."""
        if self._noting is not None:
            await self._noting.wait()
        if preparing := self._preparing:
            await to_thread.run_sync(wait, [preparing])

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

    @cached_property
    def _counter(self) -> TokenCounter:
        return TokenCounter(self._tokenizer)

    def _forget(self) -> None:
        if self._preparing is not None:
            self._preparing.cancel()
        self._preparing, self._prepared_size = None, 0
        self._latest: Transcript | None = None
        self._written = HandOver()
        self._wants_notes = self._has_asked = False
        self._epoch = object()

    def _view(self, given: list[Message]) -> list[Message]:
        if self._compacted and starts_with(given, self._compacted):
            return list(given)
        if not starts_with(given, self._covered):
            # The history was edited or rewound: its step numbers now mean other steps.
            self._covered, self._compacted = [], []
            self.archive.steps.clear()
            self._forget()
        if given[: len(self._covered)] != self._covered:  # the caller moves its cache markers
            opening = zip(given, self._compacted, strict=False)
            same = next(
                (i for i, (a, b) in enumerate(opening) if comparable(a) != comparable(b)), 0
            )
            self._compacted = copy.deepcopy(given[:same]) + _unmarked(self._compacted[same:])
            self._covered = copy.deepcopy(given[: len(self._covered)])
        return copy.deepcopy(self._compacted) + given[len(self._covered) :]

    def _look_ahead(self, request: Any, size: int) -> None:
        progress = (size - self.target) / (self.trigger - self.target)
        has_moved = not 0 <= size - self._prepared_size < _STRIDE * self.target
        if progress >= _PREPARE_AT and has_moved:
            # The caller may change its messages while the worker reads them.
            self._latest, self._prepared_size = self._read(copy.deepcopy(request)), size
            self._wants_notes = progress >= _NOTES_AT
            self._prepare(self._latest)

    def _prepare(self, transcript: Transcript) -> None:
        if self._preparing is not None:
            self._preparing.cancel()
        self._preparing = self._worker.submit(
            prepare,
            transcript,
            self.target,
            self._counter,
            notes=self._written.notes,
            recall_hint=self._recall_hint,
        )

    async def _write_notes(self, runner: Runner, done: anyio.Event) -> None:
        latest, epoch = self._latest, self._epoch

        def take(written: HandOver) -> None:
            with self._lock:
                if epoch is self._epoch and self._latest is not None:
                    self._written = written
                    if written.notes:
                        self._prepare(self._latest)

        try:
            if latest is not None:
                await to_thread.run_sync(take, await write_hand_over(runner, latest, self.target))
        finally:
            done.set()

    def _compact(self, transcript: Transcript) -> None:
        """What is still being prepared is awaited, so that timing does not change the result."""
        is_prepared = self._preparing is not None and self._preparing.exception() is None
        result = compact_to_target(
            transcript,
            self.trigger,
            self.target,
            self._counter,
            keep_thinking=self._keep_thinking,
            recall_hint=self._recall_hint,
            prepared=self._preparing.result() if self._preparing and is_prepared else None,
        )
        self._written.report(result)
        self.archive.add(result.omitted)
        self.last, self._compacted = result, result.messages
        self.compactions += 1
        self._forget()

    def _read(self, request: Any) -> Transcript:
        return load_transcript(request, user_turns=self._user_turns, reads_logs=False)


def _unmarked(value: Any) -> Any:
    """Without `cache_control` markers."""
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _unmarked(item) if key == "content" else item
        for key, item in value.items()
        if key != "cache_control"
    }
