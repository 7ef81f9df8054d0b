"""A run's finished calls, from which it can be replayed up to where it stopped.

A run that goes on is begun again from its input. Each call finds its earlier outcome by its place
in the tree of calls, which, unlike the order of the calls, does not depend on their timing.
"""

from __future__ import annotations

import asyncio
import itertools
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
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
_SERIALS = itertools.count()


class RunSuspended(BaseException):
    """Unwinds a run that waits or cannot go on. `except Exception` does not catch it."""

    def __init__(self, call_paths: Iterable[CallPath] = ()) -> None:
        super().__init__("The run has paused. Let this pass.")
        self.call_paths = list(call_paths)
        """The calls that wait for an approval."""

    def withdraw(self) -> None:
        """Withdraws these requests for approval, because another branch has decided the outcome."""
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
    """The position of one call in the run's tree of calls.

    Within that call, one task makes further calls in a fixed order.
    """

    __slots__ = (
        "_content",
        "_key",
        "_number",
        "_serial",
        "asks",
        "counts",
        "name",
        "parent",
        "task",
    )

    def __init__(
        self, parent: CallPath | None, name: str, number: int | None, task: object, content: object
    ) -> None:
        """`number` is the call's ordinal among its parent's calls of that name.

        If it is None, the call is identified by a hash of `content` instead.
        """
        self.parent = parent
        self.name = name
        self.task = task
        self.asks = 0
        """How many approvals are pending in this call or below it."""
        self._number = number
        self._serial = next(_SERIALS)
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

    def position(self) -> list[int]:
        """A key that sorts calls depth first, with siblings in the order in which they began."""
        return [call_path._serial for call_path in self.lineage()][::-1]

    def count_ask(self, change: int) -> None:
        for call_path in self.lineage():
            call_path.asks += change


class Journal:
    def __init__(self) -> None:
        self.current_task = _task_finder()
        self.can_wait = False
        """Whether the run can pause and be replayed.

        The body of `orchestra.context` cannot, so it keeps no entries.
        """
        self.entries: dict[str, JournalEntry] = {}
        """The entries of a run that is not in a store. They are saved only if it pauses."""
        self.asks: list[ApprovalRecord] = []
        """Every approval of the run so far, decided or not."""
        self.asking: dict[CallPath, ApprovalRecord] = {}
        self.earlier: dict[str, JournalEntry] = {}
        """The entries of earlier attempts that this one has not come to yet."""
        self.earlier_asks: dict[str, ApprovalRecord] = {}
        self.save: Callable[[JournalEntry], Awaitable[None]] | None = None
        """Saves an entry and returns once it is committed. None if the run is not in a store."""
        self.on_replay: Callable[[], None] = lambda: None
        self.fault: Exception | None = None
        """Why this attempt cannot go on. The run itself is not lost."""
        self.is_approved = False
        """A pipeline's own question was approved, so every tool from now on runs at most once."""
        self.open_tools: dict[CallPath, JournalEntry] = {}
        self.in_flight = 0
        self._is_closed = False

    def enter(self, call_path: CallPath, name: str, content: object) -> CallPath:
        """Returns the path of a new call below `call_path`.

        Raises `RunSuspended` in code that swallowed a pause, or that is cleaning up after one.
        """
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
        """The approvals that the run waits for, in the order of their calls.

        The order in which they were asked depends on timing.
        """
        call_paths = sorted(self.asking, key=CallPath.position)
        return [self.asking[call_path] for call_path in call_paths if call_path.asks]

    @contextmanager
    def call_in_flight(self) -> Iterator[None]:
        """Keeps a pausing run open until this call has been recorded.

        A tool that ran after its run was saved would run again in the next attempt.
        """
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1

    async def close(self) -> None:
        """Refuses new calls, and waits for those that the pipeline's own tasks have in flight."""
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
    """Hashes data several times faster than `fingerprint`, but would consume an iterator in it."""
    try:
        return blake2b(to_json(data), digest_size=8).hexdigest()
    except (PydanticSerializationError, ValueError):
        return fingerprint(data)


def is_suspension(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(RunSuspended) is not None
    return isinstance(error, RunSuspended)


def _task_finder() -> Callable[[], object]:
    """Returns asyncio's or trio's `current_task` function.

    `anyio.get_current_task` would cost more than the rest of a step.
    """
    try:
        asyncio.current_task()
    except RuntimeError:
        return sys.modules["trio"].lowlevel.current_task  # type: ignore[no-any-return]
    return asyncio.current_task
