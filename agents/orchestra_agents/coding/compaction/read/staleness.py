"""Marks what a later step has superseded, so that only the latest view or run is quoted."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from orchestra_agents.coding.activity import Event
from orchestra_agents.coding.compaction.read.passages import HistoryPassage, TextLine

_RANGE = re.compile(r"limit|range|end|lines", re.I)
_CUT_SHORT = re.compile(r"truncated|clipped|more lines")
_PAGE_LINES = 2000
"""File-reading tools stop after this many lines by default."""
_DISTINCTIVE_CHARACTERS = 8
"""Shorter lines, such as `else:`, are too common to identify a place in a file."""


@dataclass
class _Later:
    """What later steps show or change of a file."""

    is_replaced: bool = False
    shown: set[int] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)

    def supersedes(self, line: TextLine) -> bool:
        return self.is_replaced or line.number in self.shown or line.body in self.removed


def file_key(path: str) -> str:
    """Returns a key that is usually the same for the absolute and the relative form of a path."""
    return "/".join(path.split("/")[-2:])


def mark_stale(passages: Sequence[HistoryPassage]) -> None:
    files: dict[str, _Later] = defaultdict(_Later)
    has_plan, repeated = False, set[str]()
    for event, group in groupby(reversed(passages), lambda passage: passage.event):
        if event is None:
            continue
        lines = [line for passage in group for line in passage.lines]
        if event.kind == "plan":
            for line in lines:
                line.is_stale = has_plan or line.source == "output"
            has_plan = True
        if event.kind in ("check", "command") and event.command:
            for line in lines if event.command in repeated else ():
                line.is_stale = line.source == "output"
            repeated.add(event.command)
        if not event.path:
            continue
        later = files[file_key(event.path)]
        is_written = any(change.content for change in event.changes)
        views = [line for line in lines if line.source == "view"]
        for line in views:
            line.is_stale = later.supersedes(line)
        for line in lines if is_written and later.is_replaced else ():
            line.is_stale |= line.source in ("written", "command")
        if event.outcome != "ok":
            continue
        later.shown.update(line.number for line in views if line.number and not line.is_gap)
        later.is_replaced |= is_written or _is_whole(views, event)
        new = {line.body for line in lines if line.source == "new"}
        old = {
            line.body
            for line in lines
            if line.source == "old" and len(line.body) >= _DISTINCTIVE_CHARACTERS
        }
        later.removed |= old - new


def _is_whole(views: Sequence[TextLine], event: Event) -> bool:
    """Whether a view shows all of a file: no range was asked for, and no line is missing."""
    numbers = sorted({line.number for line in views if line.number})
    if event.kind != "read" or not numbers or numbers[-1] != len(numbers):
        return False
    if any(line.is_gap for line in views) or _CUT_SHORT.search(event.output[-600:]):
        return False
    if event.command:
        return event.command.split("&&")[-1].split()[:1] == ["cat"] and "|" not in event.command
    return len(numbers) < _PAGE_LINES and not _RANGE.search(" ".join(event.call.arguments))
