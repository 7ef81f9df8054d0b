"""The ledger and its entries, which record the state of the work atop a compacted history."""

from __future__ import annotations

from dataclasses import dataclass, field

from orchestra_agents.coding.activity import ChangeKind
from orchestra_agents.coding.compaction.header.diffs import Hunk

SHARED_BY = " | Also: "
"""Separates a failure from the names of other tests that fail for the same reason."""


@dataclass(frozen=True)
class Instruction:
    """What the person said or approved inside a step, or a skill that the agent loaded."""

    step: int
    kind: str
    """`message`, `answer`, `refusal`, `plan` or `skill`."""
    text: str


@dataclass(frozen=True)
class FileChange:
    kind: ChangeKind
    """`created` covers a file that was written whole without being read first."""
    certain: bool
    step: int | None = None
    """The step of the change, or None if the entry was read from an earlier compaction's header."""
    is_scratch: bool = False


@dataclass(frozen=True)
class CheckRun:
    step: int
    command: str
    passed: bool | None
    summary: str
    is_outdated: bool = False
    """Whether a file has changed since."""
    kind: str = "test"
    failures: tuple[str, ...] = ()
    """The location and cause of each failure."""


@dataclass(frozen=True)
class LatestError:
    step: int
    tool: str
    line: str


@dataclass(frozen=True)
class DeadEnd:
    step: int
    subject: str
    verdict: str
    """`failed`, `was rejected` or `undid earlier edits`."""


@dataclass(frozen=True)
class RevertedAttempt:
    """Edits that the agent made and then took back."""

    first: int
    last: int
    path: str
    code: str
    """The first lines that the edits added."""
    showed: str
    """The result of the last command that ran before the edits were reverted."""


@dataclass(frozen=True)
class Fact:
    """What a command showed of the machine: an interpreter, a version, or why set-up failed."""

    step: int
    command: str
    text: str


@dataclass(frozen=True)
class CommandRun:
    """A command's result, at the latest step that gave it."""

    step: int
    command: str
    has_failed: bool
    output: str
    """The command's error, or the last lines of its output."""
    replaces: int | None = None
    """The step of a similar command that had just failed."""
    times: int = 1


@dataclass(frozen=True)
class Background:
    step: int
    id: str
    command: str


@dataclass(frozen=True)
class Quote:
    """One of the agent's sentences."""

    step: int
    text: str
    place: int = 0
    """The sentence's index within its step."""
    score: float = 4.0
    """How informative it is. A sentence quoted by an earlier compaction gets this default."""


@dataclass(frozen=True)
class Note:
    """A model's summary of the steps from `first` to `last`."""

    first: int
    last: int
    text: str


@dataclass
class Ledger:
    through: int = 0
    """The last step that the ledger covers."""
    files: dict[str, FileChange] = field(default_factory=dict)
    error: LatestError | None = None
    dead_ends: list[DeadEnd] = field(default_factory=list)
    earlier_dead_ends: int = 0
    todos: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """The number of calls of each kind."""
    instructions: list[Instruction] = field(default_factory=list)
    diffs: dict[str, list[Hunk]] = field(default_factory=dict)
    unfolded: int | None = None
    """The latest step, if its edits are left out of the diffs because its calls show them."""
    checks: list[CheckRun] = field(default_factory=list)
    """The latest run of each kind and scope, oldest first."""
    running: list[Background] = field(default_factory=list)
    read: dict[str, int] = field(default_factory=dict)
    """The latest step that read each file."""
    commands: list[CommandRun] = field(default_factory=list)
    environment: list[Fact] = field(default_factory=list)
    attempts: list[RevertedAttempt] = field(default_factory=list)
    findings: list[Quote] = field(default_factory=list)
    intent: Quote | None = None
    """What the agent last said that it would do."""
    notes: list[Note] = field(default_factory=list)
