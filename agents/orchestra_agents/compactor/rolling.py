"""Compaction for a running agent: rarely, prepared ahead, and with stable bytes in between."""

from __future__ import annotations

import copy
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Protocol, Self

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from orchestra_agents.agent import Agent, agent
from orchestra_agents.compactor.archive import Archive
from orchestra_agents.compactor.compaction import (
    Job,
    check_limits,
    compact_to_target,
    transcript_tokens,
    wants_thinking,
)
from orchestra_agents.compactor.history import read_history
from orchestra_agents.compactor.notes import Written, plan_notes, write_notes
from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.compactor.types import BudgetError, Compaction
from orchestra_agents.context import Context
from orchestra_agents.transcripts import Transcript, load_transcript
from orchestra_agents.transcripts.load import split_request
from orchestra_agents.transcripts.text_mode import UserTurns
from orchestra_engine.hub import DEFAULT_MODEL
from orchestra_engine.request import Message

_NOTES_AT, _PREPARE_AT = 0.5, 0.6
"""How far from the target to the trigger the conversation is when each begins."""
_PREPARED_SHARES = (0.85, 0.6, 0.3)
"""Of the target. The step that crosses the trigger is often large, and must fit beside one."""
_MAX_COUNTS = 200_000


class Runner(Protocol):
    """An `Orchestra`, or an agent's `Context`."""

    async def run(self, agent: Agent[Any, Any], input: Any) -> Any: ...


@dataclass
class _Prepared:
    source: list[Message]
    results: list[Compaction]
    """Largest first."""
    written: Written


class RollingCompactor:
    """Keeps one conversation under `trigger` tokens, by compacting it to `target` when it is over.

    Call `fit` before each model call, with the whole history or with its last result and the new
    messages. Notes are written only inside `async with`, and by the `runner`'s model.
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
        tokenizer: str = DEFAULT_MODEL,
    ) -> None:
        check_limits(trigger, target)
        self.trigger, self.target = trigger, target
        self.archive = Archive() if archive is None else archive
        self.compactions = 0
        self.last: Compaction | None = None
        self._runner, self._tokenizer = runner, tokenizer
        self._user_turns, self._keep_thinking = user_turns, keep_thinking
        self._counter: TokenCounter | None = None
        self._lock = threading.RLock()
        self._worker = ThreadPoolExecutor(1, "orchestra-compactor")
        self._tasks: TaskGroup | None = None
        self._noting: anyio.Event | None = None
        self._wants_notes: bool
        self._covered: list[Message] = []
        self._compacted: list[Message] = []
        self._forget()

    async def fit(self, messages: Any) -> Any:
        """What to send: a message list for a list, a request body for a request body."""
        view = await to_thread.run_sync(self.fit_sync, messages)
        is_free = self._noting is None or self._noting.is_set()
        if self._tasks and self._runner and is_free and self._wants_notes:
            self._wants_notes, self._has_asked, self._noting = False, True, anyio.Event()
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
            transcript = self._read(view if body is None else body | {key: view})
            size = transcript_tokens(transcript, self._tokens())
            if size > self.trigger:
                self._compact(transcript, view, size)
                self._covered, view = copy.deepcopy(given), copy.deepcopy(self._compacted)
            else:
                self._look_ahead(transcript, view, size)
        return view if body is None else body | {key: view}

    async def idle(self) -> None:
        """Wait for the work in the background, which `fit` never does."""
        if self._noting is not None:
            await self._noting.wait()
        await to_thread.run_sync(self._worker.submit(lambda: None).result)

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

    def _forget(self) -> None:
        self._prepared: _Prepared | None = None
        self._queued: Future[None] | None = None
        self._latest: tuple[Transcript, list[Message]] | None = None
        self._written = Written()
        self._wants_notes = self._has_asked = False
        self._epoch = object()

    def _view(self, given: list[Message]) -> list[Message]:
        if self._compacted and _starts_with(given, self._compacted):
            return list(given)
        if not _starts_with(given, self._covered):
            # The history was edited or rewound: its step numbers now mean other steps.
            self._covered, self._compacted = [], []
            self.archive.steps.clear()
            self._forget()
        if given[: len(self._covered)] != self._covered:  # the caller moves its cache markers
            opening = zip(given, self._compacted, strict=False)
            same = next((i for i, (a, b) in enumerate(opening) if _unmarked(a) != _unmarked(b)), 0)
            self._compacted = copy.deepcopy(given[:same]) + _unmarked(self._compacted[same:])
        return copy.deepcopy(self._compacted) + given[len(self._covered) :]

    def _look_ahead(self, transcript: Transcript, view: list[Message], size: int) -> None:
        progress = (size - self.target) / (self.trigger - self.target)
        if progress >= _NOTES_AT:
            self._latest = transcript, list(view)
            self._wants_notes = not self._has_asked
        if progress >= _PREPARE_AT:
            self._queue_preparation()

    def _queue_preparation(self) -> None:
        if self._queued is not None:
            self._queued.cancel()
        if self._latest is not None:
            self._queued = self._worker.submit(self._prepare, *self._latest, self._epoch)

    def _prepare(self, transcript: Transcript, view: list[Message], epoch: object) -> None:
        """An error here is left in its future: the trigger then compacts, and meets it again."""
        source, written = copy.deepcopy(view), self._written
        results: list[Compaction] = []
        with suppress(BudgetError):
            for share in _PREPARED_SHARES:
                job = Job(transcript, max(1, int(share * self.target)), self._tokens())
                result = job.run(written.notes)
                results.append(_after(results[-1], result) if results else result)
                transcript = self._read(result.request)
        with self._lock:
            if results and epoch is self._epoch:
                self._prepared = _Prepared(source, results, written)

    async def _write_notes(self, runner: Runner, done: anyio.Event) -> None:
        latest, epoch = self._latest, self._epoch

        @agent
        async def compaction_notes(ctx: Context, transcript: Transcript) -> None:
            if ctx.has_model():
                history = await to_thread.run_sync(read_history, transcript)
                digests = await to_thread.run_sync(plan_notes, history, self.target // 2)
                await to_thread.run_sync(take, await write_notes(ctx, digests, None))

        def take(written: Written) -> None:
            with self._lock:
                if epoch is self._epoch:
                    self._written = written
                    self._queue_preparation()

        try:
            if latest is not None:
                await runner.run(compaction_notes, latest[0])
        except Exception as error:  # the agent's own run must go on without them
            await to_thread.run_sync(take, Written(failure=str(error) or type(error).__name__))
        finally:
            done.set()

    def _compact(self, transcript: Transcript, view: list[Message], size: int) -> None:
        prepared = self._prepared
        if prepared is None or not _starts_with(view, prepared.source):
            result = self._run(transcript)
            self._written.report(result)
        else:
            result = self._extend(prepared.results, view[len(prepared.source) :], transcript)
            prepared.written.report(result)
        result.tokens_before = size
        self.archive.add(result.omitted)
        self.last, self._compacted = result, result.messages
        self.compactions += 1
        if self._queued is not None:
            self._queued.cancel()
        self._forget()
        if len(self._tokens()) > _MAX_COUNTS:
            self._counter = None

    def _extend(
        self, prepared: list[Compaction], newer: list[Message], whole: Transcript
    ) -> Compaction:
        """The largest prepared compaction that fits with the messages that came after it."""
        spoken = [i for i, message in enumerate(newer) if message.get("role") == "assistant"]
        keeps = spoken and (self._keep_thinking or wants_thinking(whole))
        cut = spoken[-1] if keeps else len(newer)
        newer = copy.deepcopy(whole.dialect.unbound(newer[:cut]) + newer[cut:])
        for result in prepared:
            joined = self._read(whole.document(result.messages + newer))
            if (size := transcript_tokens(joined, self._tokens())) <= self.target:
                return result.model_copy(update={"messages": joined.messages, "tokens_after": size})
        result = prepared[len(prepared) // 2]
        return _after(result, self._run(self._read(whole.document(result.messages + newer))))

    def _run(self, transcript: Transcript) -> Compaction:
        notes, keeps = self._written.notes, self._keep_thinking
        limits = self.trigger, self.target
        return compact_to_target(transcript, *limits, self._tokens(), notes, keeps)

    def _read(self, request: Any) -> Transcript:
        return load_transcript(request, user_turns=self._user_turns, reads_logs=False)

    def _tokens(self) -> TokenCounter:
        if self._counter is None:
            self._counter = TokenCounter(self._tokenizer)
        return self._counter


def _after(first: Compaction, second: Compaction) -> Compaction:
    """Two compactions in a row, as one."""
    update = {
        name: getattr(second, name) for name in ("messages", "tokens_after", "ledger", "notes")
    }
    return first.model_copy(update=update | {"omitted": second.omitted | first.omitted})


def _starts_with(messages: list[Message], start: list[Message]) -> bool:
    return len(messages) >= len(start) and all(
        a == b or _unmarked(a) == _unmarked(b) for a, b in zip(messages, start, strict=False)
    )


def _unmarked(value: Any) -> Any:
    """Without `cache_control` markers, which may move without changing the conversation."""
    if isinstance(value, list):
        return [_unmarked(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _unmarked(item) if key == "content" else item
        for key, item in value.items()
        if key != "cache_control"
    }
