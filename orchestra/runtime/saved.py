"""A run as it is kept between attempts, and the places that keep it."""

from __future__ import annotations

import copy
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from orchestra.runtime.approvals import Approval, ApprovalRecord
from orchestra.runtime.failures import SavedError
from orchestra.runtime.journal import JournalEntry
from orchestra.runtime.limits import Limits
from orchestra.tracing.step import Status, Step
from orchestra_engine.errors import OrchestraError
from orchestra_engine.request import Message

_ENDED_RUNS = 1000


class DatabaseError(OrchestraError):
    """The database of durable runs cannot be reached, read or written."""


@dataclass(kw_only=True)
class SavedRun:
    """The stored state of a run.

    A run has one attempt as it begins, and one more after each decision or interruption.
    """

    id: str
    agent: str
    input: Any
    steps: list[Step]
    """The run's steps as a flat list without `children`, the root first."""
    limits: Limits
    timeout: float | None = None
    session: str | None = None
    history: list[Message] = field(default_factory=list)
    """The conversation before the input."""
    has_own_deps: bool = False
    attempt: int = 1
    interruptions: int = 0
    """How many attempts in a row were interrupted."""
    status: Status = "running"
    asks: list[ApprovalRecord] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    """The ids of the approvals that it waits for, in the order of their calls."""
    said: str = ""
    """The text that it has streamed so far."""
    remembered: list[list[Message]] = field(default_factory=list)
    """What it has added to its session, so that a replay does not add it again."""
    output: Any = None
    failure: SavedError | None = None

    @property
    def approvals(self) -> list[Approval]:
        """Copies of the pending approvals, which a caller may change and send back as an edit."""
        by_id = {ask.approval.id: ask.approval for ask in self.asks}
        return [copy.deepcopy(by_id[approval_id]) for approval_id in self.pending]

    @property
    def lock(self) -> str:
        """The name of the lock that an attempt must hold.

        A session's runs share one, and so take turns.
        """
        return f"run {self.id}" if self.session is None else session_lock(self.session)


def session_lock(session: str) -> str:
    return f"session {session}"


class AttemptLog(Protocol):
    entries: list[JournalEntry]
    """The journal entries of the earlier attempts, in the order in which they were written."""
    steps: list[Step]
    """What an interrupted attempt before this one had traced."""

    async def save(self, entry: JournalEntry, steps: Sequence[Step]) -> None: ...

    def save_steps(self, steps: Sequence[Step]) -> None:
        """Saves steps without waiting for the commit, because only the trace depends on it."""

    async def end(self, run: SavedRun, conversation: list[Message] | None) -> None:
        """Saves the outcome and the session's conversation atomically."""

    async def abandon(self) -> None:
        """Leaves the run to be recovered. Does nothing once it has ended."""


class RunStore(Protocol):
    async def try_lock(self, name: str) -> bool: ...

    async def unlock(self, name: str) -> None: ...

    async def begin(self, run: SavedRun) -> AttemptLog: ...

    async def load(self, run_id: str) -> SavedRun | None: ...

    async def unended(self) -> list[SavedRun]:
        """Returns the runs that are running or were interrupted."""

    async def waiting(self) -> list[SavedRun]: ...

    async def runs_of(self, session: str) -> list[SavedRun]:
        """Returns the session's runs, the oldest first."""

    async def conversation(self, session: str) -> list[Message]: ...

    async def forget(self, session: str) -> None: ...


class MemoryRuns:
    """Keeps sessions and unended runs while the process lives, and the latest ended runs."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: set[str] = set()
        self._runs: dict[str, SavedRun] = {}
        self._entries: dict[str, list[JournalEntry]] = {}
        self._conversations: dict[str, list[Message]] = {}
        self._ended: deque[str] = deque()

    async def try_lock(self, name: str) -> bool:
        with self._guard:
            is_free = name not in self._locks
            self._locks.add(name)
        return is_free

    async def unlock(self, name: str) -> None:
        self._locks.discard(name)

    async def begin(self, run: SavedRun) -> AttemptLog:
        self._runs[run.id] = run
        return _MemoryLog(self, run, self._entries.setdefault(run.id, []))

    async def load(self, run_id: str) -> SavedRun | None:
        return self._runs.get(run_id)

    async def unended(self) -> list[SavedRun]:
        return [run for run in list(self._runs.values()) if run.status == "running"]

    async def waiting(self) -> list[SavedRun]:
        return [run for run in list(self._runs.values()) if run.pending]

    async def runs_of(self, session: str) -> list[SavedRun]:
        return [run for run in list(self._runs.values()) if run.session == session]

    async def conversation(self, session: str) -> list[Message]:
        return self._conversations.get(session, [])

    async def forget(self, session: str) -> None:
        self._conversations.pop(session, None)
        for run in await self.runs_of(session):
            self.drop(run.id)

    def keep(self, run: SavedRun, conversation: list[Message] | None) -> None:
        self._runs[run.id] = run
        if run.session is not None and conversation is not None:
            self._conversations[run.session] = conversation
        if run.status != "waiting":
            self._entries.pop(run.id, None)
            self._ended.append(run.id)
            if len(self._ended) > _ENDED_RUNS:
                self.drop(self._ended.popleft())

    def drop(self, run_id: str) -> None:
        self._runs.pop(run_id, None)
        self._entries.pop(run_id, None)


class _MemoryLog:
    def __init__(self, store: MemoryRuns, run: SavedRun, log: list[JournalEntry]) -> None:
        self.entries = list(log)
        self.steps: list[Step] = []
        self._store, self._log = store, log
        self._run: SavedRun | None = run

    async def save(self, entry: JournalEntry, steps: Sequence[Step]) -> None:
        self._log.append(entry)

    def save_steps(self, steps: Sequence[Step]) -> None:
        pass

    async def end(self, run: SavedRun, conversation: list[Message] | None) -> None:
        self._run = None
        self._store.keep(run, conversation)

    async def abandon(self) -> None:
        if self._run is not None and self._run.attempt == 1:  # nobody has decided anything
            self._store.drop(self._run.id)
