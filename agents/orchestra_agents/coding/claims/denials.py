"""Checks a claim that no files were changed against the edits of the latest turn."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from orchestra_agents.coding.activity.changes import Change
from orchestra_agents.coding.activity.events import Event
from orchestra_agents.coding.claims.form import EDITS, OPTIONS
from orchestra_agents.coding.claims.history import Finding, History, cite
from orchestra_agents.coding.claims.outcomes import other_commands
from orchestra_agents.coding.claims.statements import Statement


def refute_denial(
    history: History, statement: Statement, message: Sequence[Statement]
) -> Finding | None:
    """Returns a failing finding if an edit refutes a claim that files were left unchanged.

    The denial must be all that its sentence says, since any further word may narrow it.
    """
    others = [each for each in message if each is not statement]
    phrases = [text for slot in statement.phrases for text in statement.texts(slot)]
    named = phrases[0].strip("`.").removeprefix("/") if len(phrases) == 1 else ""
    if statement.options == {"changed nothing"} and not phrases:
        # After other words, "no files were changed" may be about a formatter or a merge.
        is_own = statement.sentence.start == 0 or statement.sentence.text.startswith("I ")
        if not is_own or any(each.texts(slot) for each in others for slot in EDITS):
            return None
    elif statement.options == {"edit"} and named and statement.texts("untouched"):
        if len({e.path for e in history.events if _is_named(e.path, named)}) != 1:
            return None
    else:
        return None
    for event, change in standing_edits(history) if statement.is_sure(*OPTIONS) else ():
        is_told = any(change.path.rpartition("/")[2] in each.sentence.text for each in others)
        if not is_told and (not named or _is_named(change.path, named)):
            return Finding("fail", f"Step {event.step} changed {change.path}.", cite(event))
    return None


def standing_edits(history: History) -> Iterator[tuple[Event, Change]]:
    """Yields the edits since the person's last message that nothing can have undone.

    Edits of scratch copies are left out.
    """
    asked = max((i for i, turn in enumerate(history.turns) if turn.role == "person"), default=0)
    first = next((turn.number for turn in history.turns[asked:] if turn.number), None)
    if first is None or history.has_gap_after(first):
        return
    if any(program != "rm" for event in history.events for program in other_commands(event)):
        return
    for event in history.events:
        for change in history.code_changes[event] if event.step >= first else ():
            state, name = history.files.get(change.path), change.path.rpartition("/")[2]
            is_standing = state and state.certain and state.kind == "changed"
            is_only = sum(c.path.endswith(name) for e in history.events for c in e.changes) == 1
            is_private = re.search(r"(?:^|/)\.\w", change.path)  # such as a client's own notes
            if is_standing and is_only and change.edits and not is_private:
                yield event, change


def _is_named(path: str, name: str) -> bool:
    return path == name or path.endswith(f"/{name}")
