"""A run's finished calls, from which it can be replayed up to where it stopped.

A run that goes on is begun again from its input. Each call finds its earlier outcome by its place
in the tree of calls, which, unlike the order of the calls, does not depend on their timing.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Literal, NoReturn

import anyio
from pydantic_core import PydanticSerializationError, to_json

from orchestra.runtime.approvals import ApprovalRecord
from orchestra.runtime.failures import SavedError
from orchestra.tracing.content import json_text
from orchestra_engine.errors import OrchestraError

_POLL_SECONDS = 0.01


class RunSuspended(BaseException):
    """Unwinds a run that waits, or that cannot go on. `except Exception` lets it pass."""

    def __init__(self, call_paths: Iterable[CallPath] = ()) -> None:
        super().__init__("The run has paused. Let this pass.")
        self.call_paths = list(call_paths)
        """Those that wait for an approval."""

    def withdraw(self) -> None:
        """Another branch has settled the matter, so nobody waits for these answers."""
        for call_path in self.call_paths:
            if call_path.asks:
                call_path.count_ask(-1)


@dataclass(slots=True)
class JournalEntry:
    key: str
    name: str
    fingerprint: str
    state: Literal["begun", "paused", "done"] = "done"
    """Only a tool that may run at most once is noted as `begun`."""
    value: Any = None
    failure: SavedError | None = None
    is_once: bool = False

    def outcome(self) -> Any:
        if self.failure is not None:
            raise self.failure.error()
        return self.value


class CallPath:
    """One call, within which one task makes further calls in a fixed order."""

    __slots__ = ("_content", "_key", "_number", "asks", "counts", "name", "parent", "task")

    def __init__(
        self, parent: CallPath | None, name: str, number: int | None, task: object, content: object
    ) -> None:
        """Without a `number` among its parent's calls of that name, it goes by its `content`."""
        self.parent = parent
        self.name = name
        self.task = task
        self.asks = 0
        """Approvals that wait in this call or below it."""
        self._number = number
        self._content = content
        self.counts: dict[str, int] = {}
        self._key = "" if parent is None else None

    @property
    def key(self) -> str:
        if self._key is None:
            assert self.parent is not None
            name, number, counts = self.name, self._number, self.parent.counts
            if number is None:
                name = f"{name}~{fingerprint(self._content)}"
                number = counts[name] = counts.get(name, 0) + 1
            self._key = f"{self.parent.key}/{name}#{number}"
        return self._key

    def lineage(self) -> Iterable[CallPath]:
        call_path: CallPath | None = self
        while call_path is not None:
            yield call_path
            call_path = call_path.parent

    def count_ask(self, change: int) -> None:
        for call_path in self.lineage():
            call_path.asks += change


class Journal:
    def __init__(self) -> None:
        self.current_task = _task_finder()
        self.can_wait = False
        """The body of `orchestra.context` cannot be begun again, so it keeps no entries."""
        self.entries: dict[str, JournalEntry] = {}
        """Of a run that no store keeps unless it comes to wait."""
        self.asks: list[ApprovalRecord] = []
        """Every approval of the run so far, decided or not."""
        self.asking: dict[CallPath, ApprovalRecord] = {}
        self.earlier: dict[str, JournalEntry] = {}
        """The entries of earlier attempts that this one has not come to yet."""
        self.earlier_asks: dict[str, ApprovalRecord] = {}
        self.save: Callable[[JournalEntry], Awaitable[None]] | None = None
        """Of a run that a store keeps. It returns once the entry is committed."""
        self.on_replay: Callable[[], None] = lambda: None
        self.fault: Exception | None = None
        """Why this attempt cannot go on. The run itself is not lost."""
        self.is_approved = False
        """A pipeline's own question was approved, so every tool from now on runs at most once."""
        self.open_tools: dict[CallPath, JournalEntry] = {}
        self.in_flight = 0
        self._is_closed = False

    def enter(self, call_path: CallPath, name: str, content: object) -> CallPath:
        """The place of a call. Code that swallowed a pause, or cleans up after one, stops here."""
        task = self.current_task()
        if self._is_closed or (call_path.asks and task is call_path.task):
            raise RunSuspended
        if task is not call_path.task:
            # The calls of a task that the pipeline began itself come in any order.
            return CallPath(call_path, name, None, task, content)
        counts = call_path.counts
        number = counts[name] = counts.get(name, 0) + 1
        return CallPath(call_path, name, number, task, None)

    def replay(self, call_path: CallPath) -> JournalEntry | None:
        entry = self.earlier.pop(call_path.key, None)
        if entry is not None:
            self.on_replay()
        return entry

    async def record(self, entry: JournalEntry) -> None:
        if self.save is None:
            if self.can_wait:
                self.entries[entry.key] = entry
        else:
            try:
                await self.save(entry)
            except OrchestraError as error:
                self.stop(error)

    def stop(self, fault: Exception) -> NoReturn:
        self.fault, self._is_closed = self.fault or fault, True
        raise RunSuspended from fault

    @property
    def pending(self) -> list[ApprovalRecord]:
        return [ask for call_path, ask in self.asking.items() if call_path.asks]

    async def close(self) -> None:
        """Lets the calls finish that the pipeline's own tasks still have in flight."""
        self._is_closed = True
        while self.in_flight:
            await anyio.sleep(_POLL_SECONDS)


def fingerprint(content: object) -> str:
    try:
        text = json_text(content, describe=lambda item: type(item).__name__)
    except (ValueError, TypeError, RecursionError):  # circular, or with keys that JSON lacks
        text = type(content).__name__
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def plain_fingerprint(data: object) -> str:
    """Several times quicker, for data that holds no iterator, which this would use up."""
    try:
        return blake2b(to_json(data), digest_size=8).hexdigest()
    except (PydanticSerializationError, ValueError):
        return fingerprint(data)


def is_suspension(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(RunSuspended) is not None
    return isinstance(error, RunSuspended)


def _task_finder() -> Callable[[], object]:
    """`anyio.get_current_task` would cost more than the rest of a step."""
    try:
        asyncio.current_task()
    except RuntimeError:
        return sys.modules["trio"].lowlevel.current_task  # type: ignore[no-any-return]
    return asyncio.current_task
