"""Finds the sentences in which the agent says what it learned, decided, or will do next."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from orchestra_agents.coding.compaction.header.entries import Quote
from orchestra_agents.coding.transcripts import Turn
from orchestra_agents.coding.transcripts.text_mode import command_span
from orchestra_agents.text.words import sentences

_MIN_CHARACTERS, _MAX_CHARACTERS = 20, 500
_MIN_SCORE = 1.2
_INTENT_CHARACTERS = 300
_FAULTS = re.compile(
    r"n't\b|\w(error|exception)\b|\b(not|cannot|fail\w*|wrong|incorrect\w*|missing|mistake|messed"
    r"|forgot|unexpected|broke\w*|revert\w*|must)\b"
)
_INTENDS = re.compile(r"\W*((now|next|first),? )?(let me|let's|i'll|i will|i need to|i should)\b")
_GUESSES = re.compile(r"^\W*(maybe|perhaps|if|unless|or|(but )?wait)\b|\b(might|maybe|could be)\b")
_NOT_PROSE = re.compile(
    r"^[ \t]*```.*?(?:^[ \t]*```[ \t]*$|\Z)|^THOUGHT:|</?think>|^\[\.\.\.[^\n]*\]$", re.M | re.S
)


def read_findings(step: Turn, thought: str, follows_trial: bool, edits: bool) -> Iterator[Quote]:
    """Yields a step's sentences as quotes, each scored. One that is not worth quoting scores 0.

    `thought` is thinking that a log holds and the messages do not. Findings are likelier after a
    command, a check or a failed call (`follows_trial`), and when the step `edits`, since an agent
    explains an edit before making it.
    """
    thoughts = [*_split(thought), *_sentences(step, ("thinking", "reasoning"))]
    yield from _rated(step, thoughts, 0, follows_trial, 1 + edits / 2)
    said = _sentences(step, ("said",))
    yield from _rated(step, said, len(thoughts) + 1, follows_trial, 1 + edits / 2)


def _rated(
    step: Turn, found: Sequence[str], start: int, follows_trial: bool, weight: float
) -> Iterator[Quote]:
    for place, sentence in enumerate(found):
        if not _MIN_CHARACTERS <= len(sentence) <= _MAX_CHARACTERS or sentence.endswith("?"):
            continue
        text = sentence.lower()
        cues = min(len(_FAULTS.findall(text)), 2) ** 0.5
        score = 0.5 + ("`" in text) / 2 + 1.5 * cues
        is_plan = _INTENDS.match(text)
        score *= 0.3 if _GUESSES.search(text) else (0.5 if cues > 1 else 0.2) if is_plan else 1
        closing = 0.6 / (len(found) - place)  # long reasoning reaches its conclusion at the end
        score *= weight * (0.6 + max(closing, (1.4 if follows_trial else 0.8) / (1 + place / 2)))
        yield Quote(step.number, sentence, start + place, score if score >= _MIN_SCORE else 0)


def read_intent(step: Turn, thought: str) -> Quote | None:
    """Quotes the last sentences of what the agent says in a step, or else of what it thinks."""
    text, said = "", _sentences(step, ("said",))
    for sentence in reversed(
        said or _sentences(step, ("thinking", "reasoning")) or _split(thought)
    ):
        if len(text) + len(sentence) > _INTENT_CHARACTERS:
            break
        text = f"{sentence} {text}"
    return Quote(step.number, text.strip()) if text else None


def _sentences(step: Turn, kinds: tuple[str, ...]) -> list[str]:
    found = []
    for text in step.texts:
        if text.kind in kinds:
            has_command = text.kind == "said" and any(not call.source for call in step.calls)
            span = command_span(text.value) if has_command else None
            found += _split(text.value[: span[0]] if span else text.value)
    return found


def _split(text: str) -> list[str]:
    return [" ".join(found.text.split()) for found in sentences(_NOT_PROSE.sub("\n", text))]
