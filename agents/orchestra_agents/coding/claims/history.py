"""The history that claims are checked against, and the findings that result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeAlias

from orchestra_agents.coding.activity.changes import Change
from orchestra_agents.coding.activity.events import Event, read_events
from orchestra_agents.coding.activity.state import FileState, changed_files, code_changes

if TYPE_CHECKING:
    from orchestra_agents.coding.transcripts import Turn

Verdict: TypeAlias = Literal["pass", "fail", "unknown"]

_COMMENT = re.compile(
    r"""\s*(?:#(?![\[!]|include|define|if)|//|/\*|\*(?: |/|$)|<!--|-- |\"\"\"|$)"""
)
_RUN_BY_PERSON = re.compile(r"<bash-std|<user_shell|\bI(?:'ve| have| just)* (?:re-?)?r[au]n\b")
_SUMMARY_MARKER = re.compile(
    r"\[Compacted history|continued from a previous conv|summary of (?:the|its)"
)


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    message: str
    evidence: str | None = None
    span: tuple[int, int] = (0, 0)
    """The sentence's offsets in the message."""
    is_sure: bool = True
    """False if the verdict depends on interpreting vague wording, and not on a recorded fact."""

    def negated(self) -> Finding:
        """Returns the finding for the opposite claim, marked as not sure."""
        opposite: dict[Verdict, Verdict] = {"pass": "fail", "fail": "pass", "unknown": "unknown"}
        return replace(self, verdict=opposite[self.verdict], is_sure=False)


class History:
    def __init__(self, turns: Sequence[Turn]) -> None:
        self.turns = turns

    @cached_property
    def events(self) -> list[Event]:
        return [e for e in read_events(self.turns) if e.outcome not in ("rejected", "pending")]

    @cached_property
    def files(self) -> dict[str, FileState]:
        return changed_files(self.events)

    @cached_property
    def code_changes(self) -> dict[Event, list[Change]]:
        return code_changes(self.events)

    @cached_property
    def requests(self) -> str:
        return "\n".join(turn.said for turn in self.turns if turn.role == "person")

    @cached_property
    def text(self) -> str:
        """All of the history but the agent's own words, since those are what is being checked."""
        heard = (turn.said for turn in self.turns if turn.role != "agent")
        given = (text.value for e in self.events for text in e.call.inputs)
        seen = (f"{e.command}\n{e.path}\n{e.output}" for e in self.events)
        return "\n".join([*heard, *given, *seen])

    def after(self, event: Event) -> list[Event]:
        return self.events[self.events.index(event) + 1 :]

    def has_gap_after(self, step: int) -> bool:
        """Whether work from `step` on may be missing from the transcript.

        That is so if a sub-agent or the person worked outside it, or if steps were summarised.
        """
        last = 0
        for turn in self.turns:
            last = turn.number or last
            is_delegated = any(re.fullmatch(r"(?i)task|\w*agent", c.name) for c in turn.calls)
            is_told = turn.role == "person" and last and _RUN_BY_PERSON.search(turn.said)
            if last >= step and (
                is_delegated or is_told or _SUMMARY_MARKER.search(turn.said[:500])
            ):
                return True
        return False

    def absent(self, message: str, is_sure: bool = True) -> Finding:
        """Returns a finding that something never happened.

        Its verdict is `fail`, or `unknown` if the history has gaps.
        """
        if self.has_gap_after(0):
            return Finding("unknown", f"{message} Part of the work is not in the transcript.")
        return Finding("fail", message, is_sure=is_sure)


def changed_lines(change: Change) -> tuple[list[str], list[str]]:
    """Returns the lines that a change removed, and those that it added."""
    old = [line for before, _ in change.edits for line in before.split("\n")]
    new = [line for _, after in change.edits for line in after.split("\n")]
    both = set(old) & set(new)
    added = [*(line for line in new if line not in both), *change.content.splitlines()]
    return [line for line in old if line not in both], added


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def is_comment_only(change: Change) -> bool:
    removed, added = changed_lines(change)
    return bool(change.edits) and all(map(is_comment, (*removed, *added)))


def cite(event: Event, result: str = "") -> str:
    return f"Step {event.step}: {event.subject[:150]}" + (f" -> {result}" if result else "")
