"""The state after all the events: each file's net change, and each check's latest run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from orchestra_agents.coding.activity.changes import EVERYTHING, Change, ChangeKind
from orchestra_agents.coding.activity.events import Event
from orchestra_agents.coding.activity.report import Report

_NOT_CODE = re.compile(
    r"\.(?:md|mdx|rst|adoc|log|out|diff|patch|bak|orig|tmp)$|^/(?:private/)?tmp/[^/]+$"
    r"|(?:^|/)(?:README|CHANGELOG|CHANGES|LICENSE|NOTES|\.gitignore)[^/]*$|(?:out|log)\w*\.txt$"
)


@dataclass(frozen=True)
class FileState:
    kind: ChangeKind
    """`created` covers a file that was written whole without being read first."""
    certain: bool
    step: int | None = None
    """The step of the file's last change. None once an earlier compaction has summarised it."""
    changes: tuple[Change, ...] = ()


def changed_files(
    events: Iterable[Event], earlier: Mapping[str, FileState] | None = None
) -> dict[str, FileState]:
    """Returns each file's net change, merging absolute and relative paths to the same file."""
    files = dict(earlier or {})
    spellings: dict[str, dict[str, None]] = {}
    for path in files:
        spellings.setdefault(path.rpartition("/")[2], {})[path] = None
    read = set()
    for event in events:
        if event.kind == "read" and event.outcome == "ok":
            read.add(event.path)
        for change in (*event.bulk_changes, *event.changes):
            if change.kind == "reverted" and change.path == EVERYTHING:
                files = {path: replace(state, certain=False) for path, state in files.items()}
            elif not change.is_file:
                inside = [p for p in files if change.kind == "deleted" and covers(change.path, p)]
                is_sure = change.certain and "$" not in change.path
                files |= {
                    path: FileState("deleted", is_sure, event.step, files[path].changes)
                    for path in inside
                }
            else:
                known = spellings.setdefault(change.path.rpartition("/")[2], {})
                path = _spelling(change, known)
                known[path] = None
                files[path] = _after(files.get(path), change, event.step, change.path in read)
    return files


def covers(sweep: str, path: str) -> bool:
    """Whether a folder or a pattern includes a file."""
    pattern = re.escape(sweep.removeprefix("./")).replace(r"\*", "[^/]*")
    return sweep == EVERYTHING or bool(re.search(rf"(?:^|/){pattern}(?:/|$)", path))


def _spelling(change: Change, known: Mapping[str, None]) -> str:
    """Returns the path under which a file is already known, which may be absolute or relative."""
    is_removal = change.kind in ("deleted", "reverted")
    same = [
        other
        for other in ([] if change.path in known else list(known)[-50:])
        for long, short in ((other, change.path), (change.path, other))
        if long.startswith("/") and long.endswith(f"/{short}") and ("/" in short or is_removal)
    ]
    return same[0] if len(same) == 1 else change.path


def _after(before: FileState | None, change: Change, step: int, was_read: bool) -> FileState:
    kind, certain = change.kind, change.certain
    if before and {before.kind, kind} <= {"created", "changed"}:
        kind, certain = before.kind, certain or before.certain
    elif kind == "created" and was_read:
        kind = "changed"
    return FileState(kind, certain, step, (*(before.changes if before else ()), change))


def code_changes(events: Sequence[Event]) -> dict[Event, list[Change]]:
    """Returns, for each event, the changes that could alter a check's result.

    A file that was created and later removed does not count.
    """
    undone = {
        id(change)
        for state in changed_files(events).values()
        if state.kind == "deleted" and state.changes and state.changes[0].kind == "created"
        for change in state.changes
    }
    return {
        event: [
            change
            for change in event.changes
            if not (change.kind == "deleted" or id(change) in undone)
            if not _NOT_CODE.search(change.path)
        ]
        for event in events
    }


def latest_checks(events: Sequence[Event]) -> list[tuple[Event, Report, Event | None]]:
    """Returns the last run of each kind and scope of check, oldest first.

    Each comes with the first later event that changed code, or None.
    """
    latest: dict[object, tuple[Event, Report, Event | None]] = {}
    change, changes = None, code_changes(events)
    for event in reversed(events):
        for report in reversed(event.reports):
            latest.setdefault((report.kind, report.scope), (event, report, change))
        change = event if changes[event] else change
    return [*reversed(latest.values())]
