"""Remembers which compaction each request was sent with, so that the next gets the same one.

A thread is identified by its messages. Every request is recorded under the digest of its history,
and a new one continues the longest recorded history that it begins with. So forks, rewinds and side
requests are branches of a tree, and none can change what is sent for another.
"""

from __future__ import annotations

import secrets
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

from orchestra_agents.coding.compaction.archive import step_text
from orchestra_agents.coding.compaction.header.text import RECALL_HINT
from orchestra_agents.coding.session.account import Account
from orchestra_agents.coding.session.request import ModelRequest
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_agents.coding.transcripts.text_mode import UserTurns
from orchestra_engine.request import Message

MAX_HISTORIES = 20_000
"""The limit for the store in memory. Each request takes two entries, and the oldest go first."""


def new_id() -> str:
    return secrets.token_hex(6)


@dataclass(frozen=True)
class StoredCompaction:
    """A compaction whose `messages` replace the client's from index `start` up to `stop`."""

    id: str
    start: int
    stop: int
    history: str
    """The digest of the client's first `stop` messages."""
    messages: list[Message]
    tokens: int
    through: int = 0
    """How many messages the client's history had when it was compacted."""
    last_omitted: int = 0
    """The latest step that lost any text, in this compaction or an earlier one."""
    folder: str = ""
    """Where a `FolderStore` keeps that text."""

    def omitted_steps(self, request: ModelRequest, user_turns: UserTurns) -> dict[int, str]:
        """Recovers the omitted steps' text from the client's history, which still holds it all."""
        document = request.document(request.messages[: self.through or self.stop])
        steps = load_transcript(document, user_turns=user_turns, reads_logs=False).steps
        return {step.number: step_text(step) for step in steps[: self.last_omitted or None]}


@dataclass(frozen=True)
class Thread:
    """A conversation's state. It is stored, so each field needs a default."""

    id: str = field(default_factory=new_id)
    """The thread's id, which its forks share."""
    checkpoint: str | None = None
    latest: str | None = None
    """The id of the latest compaction, even if the caller has adopted it into its own history."""
    compactions: int = 0
    compacted_at: int = 0
    """How many requests had been answered at the latest compaction."""
    hold: int = 0
    """No compaction is tried until the view has more tokens than this."""
    allowance: int = 0
    """Tokens added to the trigger when what must be kept was found to exceed it."""
    rejections: int = 0
    account: Account = field(default_factory=Account)


class RecordedRequest(NamedTuple):
    is_whole: bool
    """False if the entry is keyed by the history only up to the model's latest message."""
    setup: str
    thread: Thread


class Store(ABC):
    """Where threads and their compactions are kept. It must be thread-safe."""

    recall_hint: str
    """The sentence that tells the agent how to get omitted text back."""

    def find(self, request: ModelRequest) -> tuple[Thread, StoredCompaction | None]:
        """Returns the thread that a request continues and its compaction, or else a new thread."""
        for length in range(len(request.messages), 0, -1):
            found = self.noted(request.prefixes[length])
            for each in sorted(found, key=lambda n: (n.setup != request.setup, not n.is_whole)):
                # Clients reword their last messages and change their tools. Such a near match is an
                # ancestor if the model has answered since. Otherwise it is a side request.
                if (each.is_whole and each.setup == request.setup) or length < request.stem:
                    if each.thread.checkpoint is None:
                        return each.thread, None
                    made = self.checkpoint(each.thread.checkpoint)
                    covered = request.prefixes[made.stop :] if made else []
                    if made and covered and covered[0].hex() == made.history:
                        return each.thread, made
        return Thread(), None

    @abstractmethod
    def noted(self, history: bytes) -> Iterable[RecordedRequest]:
        """Returns the entries recorded under a history's digest, latest first."""

    @abstractmethod
    def note(self, request: ModelRequest, thread: Thread) -> None: ...

    @abstractmethod
    def checkpoint(self, id: str) -> StoredCompaction | None: ...

    @abstractmethod
    def add(
        self,
        checkpoint: StoredCompaction,
        omitted: Mapping[int, str],
        request: ModelRequest,
        earlier: StoredCompaction | None,
    ) -> StoredCompaction:
        """Stores a compaction, and returns it as it is to be sent. It supersedes `earlier`."""


class MemoryStore(Store):
    """A store in memory.

    It keeps no omitted text, and keeps a compaction only while some request refers to it.
    """

    def __init__(self, recall_hint: str = RECALL_HINT) -> None:
        self.recall_hint = recall_hint
        self._lock = threading.Lock()
        self._notes: OrderedDict[bytes, list[tuple[RecordedRequest, StoredCompaction | None]]] = (
            OrderedDict()
        )
        self._checkpoints: WeakValueDictionary[str, StoredCompaction] = WeakValueDictionary()

    def noted(self, history: bytes) -> Iterable[RecordedRequest]:
        return [noted for noted, _ in self._notes.get(history, ())]

    def note(self, request: ModelRequest, thread: Thread) -> None:
        checkpoint = self.checkpoint(thread.checkpoint or "")
        with self._lock:
            for is_whole, length in ((False, request.stem), (True, len(request.messages))):
                new, history = (
                    RecordedRequest(is_whole, request.setup, thread),
                    request.prefixes[length],
                )
                others = [old for old in self._notes.pop(history, ()) if old[0][:2] != new[:2]]
                self._notes[history] = [(new, checkpoint), *others[:8]]
            while len(self._notes) > MAX_HISTORIES:
                self._notes.popitem(last=False)

    def checkpoint(self, id: str) -> StoredCompaction | None:
        return self._checkpoints.get(id)

    def add(
        self,
        checkpoint: StoredCompaction,
        omitted: Mapping[int, str],
        request: ModelRequest,
        earlier: StoredCompaction | None,
    ) -> StoredCompaction:
        self._checkpoints[checkpoint.id] = checkpoint
        return checkpoint
