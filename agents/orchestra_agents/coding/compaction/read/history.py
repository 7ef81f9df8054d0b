"""Parses a transcript for the compactor, including what earlier compactions wrote into it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from orchestra_agents.coding.activity import Event, read_events
from orchestra_agents.coding.compaction.header.entries import Ledger
from orchestra_agents.coding.compaction.header.text import parse_header
from orchestra_agents.coding.transcripts import Transcript, Turn
from orchestra_agents.coding.transcripts.dialects import Dialect
from orchestra_agents.coding.transcripts.grouping import step_of

_STEP_GAP = re.compile(r"\[Steps? (\d{1,9})(?:-(\d{1,9}))? omitted\](?:\n\n|$)")


@dataclass
class Gap:
    """A range of steps that an earlier compaction dropped."""

    first: int
    last: int

    def __str__(self) -> str:
        if self.first == self.last:
            return f"[Step {self.first} omitted]"
        return f"[Steps {self.first}-{self.last} omitted]"


@dataclass
class ParsedHistory:
    transcript: Transcript
    entries: list[Turn | Gap] = field(default_factory=list)
    steps: list[Turn] = field(default_factory=list)
    """The agent's turns, numbered as they were before any compaction."""
    events: list[Event] = field(default_factory=list)
    earlier: Ledger = field(default_factory=Ledger)
    """The ledger that an earlier compaction wrote into the header."""
    shortened: set[int] = field(default_factory=set)
    """The numbers of the steps that an earlier compaction shortened."""

    @property
    def typed(self) -> str:
        return "\n".join(turn.said for turn in self.transcript.turns if turn.role == "person")


def read_history(transcript: Transcript) -> ParsedHistory:
    """Parses a transcript into numbered steps, and reads back an earlier compaction's header.

    A model may imitate the header or the gap markers, so they are recognised only in places where a
    compaction could have written them.
    """
    history = ParsedHistory(transcript)
    number, seen = 0, -1
    for turn in transcript.turns:
        if turn.role != "agent":
            history.entries.append(turn)
            continue
        lead = next((text for text in turn.texts if text.kind == "said"), None)
        rest = lead.value if lead else ""
        if number == 0 and seen < 0 and (header := parse_header(rest)):
            history.earlier, rest = header
            seen = history.earlier.through + 1  # the latest step may have awaited its result
        while (gap := _STEP_GAP.match(rest)) and number < int(gap[1]) <= seen:
            history.entries.append(Gap(int(gap[1]), int(gap[2] or gap[1])))
            number, rest = max(number, int(gap[2] or gap[1])), rest[gap.end() :]
        if lead and rest != lead.value:
            turn = _without_lead(turn, rest, transcript.dialect)
        if turn.messages:
            number += 1
            step = Turn("agent", turn.messages, turn.texts, turn.calls, number)
            history.entries.append(step)
            history.steps.append(step)
            if number <= seen and any(f" recall {number}]" in text.value for text in step.texts):
                history.shortened.add(number)
    history.events = read_events([entry for entry in history.entries if isinstance(entry, Turn)])
    return history


def comparable(value: Any) -> Any:
    """Normalises a message, so that it compares equal from one request to the next.

    A client moves its `cache_control` markers between requests, which also turns a string into a
    text block and back. Neither changes the conversation.
    """
    if isinstance(value, list):
        items = [comparable(item) for item in value]
        is_text = len(items) == 1 and isinstance(items[0], dict) and len(items[0]) == 2
        return items[0].get("text", items) if is_text and "type" in items[0] else items
    if not isinstance(value, dict):
        return value
    return {
        key: comparable(item) if key == "content" else item
        for key, item in value.items()
        if key != "cache_control"
    }


def _without_lead(turn: Turn, rest: str, dialect: Dialect) -> Turn:
    lead = next(text for text in turn.texts if text.kind == "said")
    messages = turn.rewritten({lead: rest})
    index = int(lead.path[0])
    if not rest:
        messages[index : index + 1] = dialect.split(messages[index], [])
    return step_of(messages, dialect)
