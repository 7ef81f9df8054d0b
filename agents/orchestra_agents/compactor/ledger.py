"""The exact state of the work, taken from the tool calls."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from orchestra_agents.compactor.actions import Action, read_actions
from orchestra_agents.compactor.changes import EVERYTHING, Change, ChangeKind
from orchestra_agents.compactor.outcomes import error_line, read_test_result
from orchestra_agents.transcripts import Turn

_DONE = ("completed", "done", "cancelled", "canceled", "deleted")


@dataclass(frozen=True)
class FileChange:
    kind: ChangeKind
    """`created` covers a file that was written whole without being read first."""
    certain: bool
    step: int | None = None
    """None once an earlier compaction has summed it up."""


@dataclass(frozen=True)
class TestRun:
    __test__ = False

    step: int
    command: str
    passed: bool | None
    summary: str
    is_outdated: bool = False
    """Whether a file has changed since."""


@dataclass(frozen=True)
class Failure:
    step: int
    tool: str
    line: str


@dataclass(frozen=True)
class DeadEnd:
    step: int
    subject: str
    verdict: str
    """`failed`, `was rejected` or `undid earlier edits`."""


@dataclass
class Ledger:
    through: int = 0
    """The last step that it covers."""
    files: dict[str, FileChange] = field(default_factory=dict)
    test: TestRun | None = None
    error: Failure | None = None
    dead_ends: list[DeadEnd] = field(default_factory=list)
    earlier_dead_ends: int = 0
    todos: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """Calls of each kind."""


def build_ledger(steps: Iterable[Turn]) -> Ledger:
    return extend_ledger(Ledger(), read_actions(steps))


def extend_ledger(earlier: Ledger, actions: Iterable[Action]) -> Ledger:
    """The ledger after those of the actions that `earlier` does not cover."""
    keeper = _Keeper(earlier)
    for action in actions:
        if action.step > earlier.through and action.call.is_answered:
            keeper.record(action)
    keeper.ledger.dead_ends = list(keeper.dead_ends.values())
    return keeper.ledger


class _Keeper:
    def __init__(self, earlier: Ledger) -> None:
        self.ledger = replace(earlier, files={}, counts=dict(earlier.counts))
        self.dead_ends = {end.subject: end for end in earlier.dead_ends}
        self.read: set[str] = set()
        self.spellings: dict[str, list[str]] = {}
        self.tasks: dict[str, str] = {}
        for path, change in earlier.files.items():
            self._set(path, change)

    def record(self, action: Action) -> None:
        ledger = self.ledger
        ledger.through = action.step
        ledger.counts[action.kind] = ledger.counts.get(action.kind, 0) + 1
        for change in action.changes:
            self._change(change, action.step)
        if ledger.test and any(change.kind != "deleted" for change in action.changes):
            ledger.test = replace(ledger.test, is_outdated=True)
        if action.kind == "test" and action.outcome != "rejected":
            passed, summary = read_test_result(action.output, action.outcome, action.is_piped)
            ledger.test = TestRun(action.step, _scope(action), passed, summary)
        if action.kind == "read" and action.outcome == "ok":
            self.read.add(action.path)
        if action.kind == "plan" and action.outcome == "ok":
            self._plan(action)
        has_failed = action.outcome == "failed" or (
            ledger.test is not None and action.kind == "test" and ledger.test.passed is False
        )
        if has_failed and action.kind != "search" and (line := error_line(action.output)):
            ledger.error = Failure(action.step, action.tool, line)
        self._dead_end(action)

    def _dead_end(self, action: Action) -> None:
        if action.kind in ("read", "search", "plan") or action.outcome == "pending":
            return
        parts = action.subject.split(" && ") if action.outcome == "ok" else []
        for subject in (action.subject, *parts):
            self.dead_ends.pop(subject, None)
        if action.outcome == "rejected":
            verdict = "was rejected"
        elif any(change.kind == "reverted" for change in action.changes):
            verdict = "undid earlier edits"
        elif action.outcome == "failed" and action.kind != "test":
            verdict = "failed"
        else:
            return
        self.dead_ends[action.subject] = DeadEnd(action.step, action.subject, verdict)

    def _change(self, change: Change, step: int) -> None:
        files = self.ledger.files
        if change.kind == "reverted" and change.path == EVERYTHING:
            for path, known in files.items():
                files[path] = replace(known, certain=False)
            return
        path, kind = self._spelling(change), change.kind
        before = files.get(path)
        if before is None and kind == "deleted":
            for inner in [p for p in files if p.startswith(f"{path}/")]:
                files[inner] = FileChange("deleted", change.certain, step)
        is_live = before is not None and before.kind in ("created", "changed")
        certain = change.certain
        if before and is_live and kind in ("created", "changed"):
            kind, certain = before.kind, certain or before.certain
        elif kind == "created" and change.path in self.read:
            kind = "changed"
        self._set(path, FileChange(kind, certain, step))

    def _set(self, path: str, change: FileChange) -> None:
        if path not in self.ledger.files:
            self.spellings.setdefault(path.rpartition("/")[2], []).append(path)
        self.ledger.files[path] = change

    def _spelling(self, change: Change) -> str:
        """The ledger's name for a file that is written now absolute, now relative."""
        path = change.path
        if path in self.ledger.files:
            return path
        is_removal = change.kind in ("deleted", "reverted")
        same = [
            known
            for known in self.spellings.get(path.rpartition("/")[2], ())[-50:]
            for long, short in ((known, path), (path, known))
            if long.startswith("/") and long.endswith(f"/{short}") and ("/" in short or is_removal)
        ]
        return same[0] if len(same) == 1 else path

    def _plan(self, action: Action) -> None:
        arguments, todos = action.call.arguments, self.ledger.todos
        items = next((value for value in arguments.values() if isinstance(value, list)), None)
        if "taskId" in arguments:
            if arguments.get("status") in _DONE:
                self.ledger.todos = [
                    t for t in todos if not t.startswith(f"#{arguments['taskId']} ")
                ]
        elif "subject" in arguments:
            number = re.search(r"#\d+ ", action.output[:100])
            self.ledger.todos = [*todos, f"{number[0] if number else ''}{_title(arguments)}"]
        elif items is not None:
            self.ledger.todos = [
                _title(item)
                for item in items
                if _title(item) and not (isinstance(item, dict) and item.get("status") in _DONE)
            ]
        elif boxes := re.findall(r"\[([ xX-])\] (.+)", "\n".join(map(str, arguments.values()))):
            self.ledger.todos = [title.strip() for mark, title in boxes if mark not in "xX"]


def _title(item: Any) -> str:
    if isinstance(item, Mapping):
        keys = ("content", "step", "title", "subject", "task", "text", "description")
        item = next((item[key] for key in keys if item.get(key)), "")
    return " ".join(str(item).split())


def _scope(action: Action) -> str:
    """The command, less the files that it writes on the way."""
    lines = action.command.strip().replace("\\\n", " ").split("\n")
    return " ".join((lines[-1] if "<<" in action.command else "; ".join(lines)).split())
