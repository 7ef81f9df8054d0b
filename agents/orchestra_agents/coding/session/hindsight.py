"""Scores a compaction by what the agent went on to use, against two simple baselines."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import mean

from orchestra_agents.coding.compaction.pipeline import CompactionPipeline, transcript_tokens
from orchestra_agents.coding.compaction.score.utility import LINE_CHARACTERS
from orchestra_agents.coding.compaction.tokens import TokenCounter
from orchestra_agents.coding.transcripts import Transcript, Turn, load_transcript

LOOKAHEAD_STEPS = 8
CUTS = (0.4, 0.6, 0.8)
"""Where recall is measured, as shares of the steps."""
MIN_STEPS, MIN_TOKENS = 10, 5000
"""Shorter histories say too little about recall, and are not measured."""
METHODS = ("Orchestra", "Mask old results", "Keep the tail")
_MASK = "(omitted)"


@dataclass(frozen=True)
class Needs:
    """The names and whole lines that the agent's next calls took from its history."""

    names: frozenset[str]
    lines: frozenset[str]


@dataclass
class Recall:
    """The share of the needed names and lines that was kept, at each cut where any were needed."""

    names: list[float] = field(default_factory=list)
    lines: list[float] = field(default_factory=list)


def visible_text(turns: Iterable[Turn]) -> str:
    return "\n".join(text.value for turn in turns for text in turn.texts if text.kind != "thinking")


def opening_length(turns: Sequence[Turn]) -> int:
    return next((i for i, turn in enumerate(turns) if turn.role == "agent"), len(turns))


def first_turns(transcript: Transcript, count: int) -> Transcript:
    turns, dialect = transcript.turns[:count], transcript.dialect
    messages = dialect.join([piece for turn in turns for piece in turn.messages])
    return Transcript(dialect, messages, turns, transcript.body)


def used_facts(steps: Iterable[Turn]) -> tuple[set[str], set[str]]:
    """Returns the names and the whole lines that appear in these steps' calls."""
    typed = "\n".join(
        str(value)
        for step in steps
        for call in step.calls
        for value in ([t.value for t in call.inputs] if call.source else call.arguments.values())
    )
    words = re.findall(r"[A-Za-z_][\w./-]{4,}\w", typed)
    names = {word for word in words if re.search(r"[_./]|[a-z][A-Z]", word)}
    lines = {line for line in map(str.strip, typed.split("\n")) if len(line) >= LINE_CHARACTERS}
    return names, lines


def later_needs(turns: Sequence[Turn], cut: int) -> Needs:
    following = [turn for turn in turns[cut:] if turn.role == "agent"][:LOOKAHEAD_STEPS]
    start = opening_length(turns)
    history, opening = visible_text(turns[start:cut]), visible_text(turns[:start])
    return Needs(
        *(
            frozenset(f for f in facts if f in history and f not in opening)
            for facts in used_facts(following)
        )
    )


def baseline_text(transcript: Transcript, room: int, counter: TokenCounter, masks: bool) -> str:
    """Returns the text that a baseline keeps: the latest turns that fit in `room`.

    With `masks`, old tool results are masked first. `room` is the budget less the opening, which is
    the turns before the agent's first step.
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


def replay_recall(transcript: Transcript, counter: TokenCounter, share: float) -> dict[str, Recall]:
    """Measures each method's recall at each of the `CUTS`.

    Every method gets the same budget: the opening plus a `share` of the rest, or Orchestra's
    minimum if that is larger.
    """
    recalls = {method: Recall() for method in METHODS}
    turns = transcript.turns
    starts = [index for index, turn in enumerate(turns) if turn.role == "agent"]
    opening = transcript_tokens(first_turns(transcript, opening_length(turns)), counter)
    for cut in CUTS if len(starts) >= MIN_STEPS else ():
        at = starts[int(len(starts) * cut)]
        before, needs = first_turns(transcript, at), later_needs(turns, at)
        rest = transcript_tokens(before, counter) - opening
        if rest < MIN_TOKENS:
            continue
        work = CompactionPipeline(before, counter)
        budget = max(opening + int(share * rest), work.minimum)
        texts = (
            visible_text(load_transcript(work.run(budget).request, reads_logs=False).turns),
            baseline_text(before, budget - opening, counter, masks=True),
            baseline_text(before, budget - opening, counter, masks=False),
        )
        for recall, text in zip(recalls.values(), texts, strict=True):
            for scores, facts in ((recall.names, needs.names), (recall.lines, needs.lines)):
                if facts:
                    scores.append(mean(fact in text for fact in facts))
    return recalls
