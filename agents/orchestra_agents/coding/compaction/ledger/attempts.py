"""Records reverted edits and their results, so that the agent does not try them again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from posixpath import basename

from orchestra_agents.coding.activity import EVERYTHING, Change, Event
from orchestra_agents.coding.compaction.header.entries import RevertedAttempt
from orchestra_agents.coding.compaction.ledger.commands import last_lines

_MAX_ATTEMPTS = 8
_CODE_LINES = 3


def record_attempts(
    earlier: Sequence[RevertedAttempt], events: Sequence[Event], scratch: set[str]
) -> list[RevertedAttempt]:
    found = {(each.last, each.path): each for each in (*_attempts(events, scratch), *earlier)}
    return sorted(found.values(), key=lambda attempt: attempt.last)[-_MAX_ATTEMPTS:]


def _attempts(events: Sequence[Event], scratch: set[str]) -> Iterator[RevertedAttempt]:
    standing: dict[str, list[tuple[int, Change]]] = defaultdict(list)
    for index, event in enumerate(events):
        for change in (*event.bulk_changes, *event.changes):
            if change.kind == "reverted" and (change.certain or change.path == EVERYTHING):
                names = [*standing] if change.path == EVERYTHING else [basename(change.path)]
                undone = [standing.pop(name) for name in names if standing.get(name)]
            elif change.kind == "changed" and change.path not in scratch:
                edits = standing[basename(change.path)]
                inverse = tuple((new, old) for old, new in change.edits)
                at = next((i for i, (_, c) in enumerate(edits) if inverse == c.edits != ()), None)
                undone = [] if at is None else [[edits.pop(at)]]
                edits += [(index, change)] * (at is None)
            else:
                continue
            for edits in undone:
                yield _attempt(edits, events[: index + 1])


def _attempt(edits: Sequence[tuple[int, Change]], events: Sequence[Event]) -> RevertedAttempt:
    """Describes edits that the last of the `events` reverted."""
    first, change = edits[0]
    added = [
        line.strip()
        for _, each in edits
        for old, new in each.edits
        for line in new.split("\n")
        if line.strip() and line not in old
    ]
    trials = [e for e in events[edits[-1][0] : -1] if e.reports or e.kind == "command" or e.error]
    failed = [trial.error for trial in trials if trial.error]
    ended = (next((r.headline for r in e.reports), last_lines(e.output)) for e in reversed(trials))
    code = "; ".join(added[:_CODE_LINES]) or events[first].subject
    showed = failed[-1] if failed else next(filter(None, ended), "")
    return RevertedAttempt(events[first].step, events[-1].step, change.path, code, showed)
