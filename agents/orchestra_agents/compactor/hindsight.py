"""Judges a compaction by what the agent went on to use, beside two simple baselines."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestra_agents.compactor.tokens import TokenCounter
from orchestra_agents.compactor.worth import LINE_CHARACTERS
from orchestra_agents.transcripts import Transcript, Turn

LOOKAHEAD_STEPS = 8
_MASK = "(omitted)"


@dataclass(frozen=True)
class Needs:
    """The names and whole lines in the agent's next calls that it had from its history."""

    names: frozenset[str]
    lines: frozenset[str]


def visible_text(turns: Iterable[Turn]) -> str:
    return "\n".join(text.value for turn in turns for text in turn.texts if text.kind != "thinking")


def opening_length(turns: Sequence[Turn]) -> int:
    return next((i for i, turn in enumerate(turns) if turn.role == "agent"), len(turns))


def first_turns(transcript: Transcript, count: int) -> Transcript:
    turns, dialect = transcript.turns[:count], transcript.dialect
    messages = dialect.join([piece for turn in turns for piece in turn.messages])
    return Transcript(dialect, messages, turns, transcript.body)


def later_needs(turns: Sequence[Turn], cut: int) -> Needs:
    following = [turn for turn in turns[cut:] if turn.role == "agent"][:LOOKAHEAD_STEPS]
    typed = "\n".join(
        str(value)
        for step in following
        for call in step.calls
        for value in ([t.value for t in call.inputs] if call.source else call.arguments.values())
    )
    words = re.findall(r"[A-Za-z_][\w./-]{4,}\w", typed)
    names = {word for word in words if re.search(r"[_./]|[a-z][A-Z]", word)}
    lines = {line for line in map(str.strip, typed.split("\n")) if len(line) >= LINE_CHARACTERS}
    start = opening_length(turns)
    history, opening = visible_text(turns[start:cut]), visible_text(turns[:start])
    return Needs(
        *(
            frozenset(f for f in facts if f in history and f not in opening)
            for facts in (names, lines)
        )
    )


def baseline_text(transcript: Transcript, room: int, counter: TokenCounter, masks: bool) -> str:
    """What is visible when the latest turns are kept, after masking old results or not.

    `room` is the budget less the opening.
    """
    turns = transcript.turns[opening_length(transcript.turns) :]
    sizes = [counter.pieces(turn.messages, transcript.dialect) for turn in turns]
    texts = [visible_text([turn]) for turn in turns]
    total = sum(sizes)
    for index, turn in enumerate(turns[:-1] if masks else ()):
        if total > room:
            edits = {text: _MASK for text in turn.texts if text.kind == "result"}
            size = counter.pieces(turn.rewritten(edits), transcript.dialect)
            texts[index] = "\n".join(text.value for text in turn.texts if text not in edits)
            total, sizes[index] = total - sizes[index] + size, size
    start = 0
    while total > room:
        total, start = total - sizes[start], start + 1
    return "\n".join(texts[start:])
