"""A transcript as the compactor sees it: with what earlier compactions wrote taken apart again."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from orchestra_agents.compactor.actions import Action, read_actions
from orchestra_agents.compactor.header import Note, parse_header
from orchestra_agents.compactor.ledger import Ledger, extend_ledger
from orchestra_agents.transcripts import Transcript, Turn
from orchestra_agents.transcripts.dialects import Dialect
from orchestra_agents.transcripts.grouping import step_of

_STEP_GAP = re.compile(r"\[Steps? (\d{1,9})(?:-(\d{1,9}))? omitted\](?:\n\n|$)")


@dataclass
class Gap:
    """Steps that are gone."""

    first: int
    last: int

    def __str__(self) -> str:
        if self.first == self.last:
            return f"[Step {self.first} omitted]"
        return f"[Steps {self.first}-{self.last} omitted]"


@dataclass
class History:
    transcript: Transcript
    entries: list[Turn | Gap] = field(default_factory=list)
    """Steps keep the numbers that they had in the whole conversation."""
    actions: list[Action] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    notes: list[Note] = field(default_factory=list)
    resumed_from: int = 0
    """The last step that an earlier compaction saw."""

    @property
    def steps(self) -> list[Turn]:
        return [e for e in self.entries if isinstance(e, Turn) and e.role == "agent"]


def read_history(transcript: Transcript) -> History:
    history = History(transcript)
    number, is_resumed = 0, False
    for turn in transcript.turns:
        if turn.role != "agent":
            history.entries.append(turn)
            continue
        lead = next((text for text in turn.texts if text.kind == "said"), None)
        rest = lead.value if lead else ""
        if not is_resumed and (header := parse_header(rest)):
            history.ledger, history.notes, rest = header
            history.resumed_from, is_resumed = history.ledger.through, True
        while is_resumed and (gap := _STEP_GAP.match(rest)):
            history.entries.append(Gap(int(gap[1]), int(gap[2] or gap[1])))
            number, rest = max(number, int(gap[2] or gap[1])), rest[gap.end() :]
        if lead and rest != lead.value:
            turn = _without_lead(turn, rest, transcript.dialect)
        if turn.messages:
            number += 1
            history.entries.append(Turn("agent", turn.messages, turn.texts, turn.calls, number))
    steps = history.steps
    history.actions = read_actions(steps)
    pending = steps[-1].number if steps and steps[-1].is_pending else None
    history.ledger = extend_ledger(
        history.ledger, (a for a in history.actions if a.step != pending)
    )
    history.ledger.through = max(history.ledger.through, number - 1)
    return history


def _without_lead(turn: Turn, rest: str, dialect: Dialect) -> Turn:
    lead = next(text for text in turn.texts if text.kind == "said")
    messages = turn.rewritten({lead: rest})
    index = int(lead.path[0])
    if not rest:
        messages[index : index + 1] = dialect.split(messages[index], [])
    return step_of(messages, dialect)
