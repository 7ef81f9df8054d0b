"""Divides the work into phases, and selects from each the few lines that a note is written from."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestra_agents.compactor.actions import Action, read_actions
from orchestra_agents.compactor.outcomes import error_line, read_test_result
from orchestra_agents.compactor.passages import prose_sentences
from orchestra_agents.compactor.worth import finding_score
from orchestra_agents.transcripts import Turn

MAX_PHASES = 6
DIGEST_CHARACTERS = 800
_PHASE_STEPS = 3
"""The fewest steps that are worth a note."""
_FOLDERS = re.compile(r"(?<![\w:/.])/?(?:[\w.@-]+/){2,}(?=[\w.@-]+/[\w.@-]+(?![\w./@-]))")
_LEAD_IN = re.compile(r"(?:THOUGHT:|<think>|\w+[!,]|I see\W|\W|\d\.)*\s*(?=\w|`)")


@dataclass(frozen=True)
class Digest:
    first: int
    last: int
    text: str


def build_digests(steps: Sequence[Turn], count: int = MAX_PHASES) -> list[Digest]:
    actions = defaultdict(list)
    for action in read_actions(steps):
        actions[action.step].append(action)
    digests = []
    for phase in _phases(steps, actions, min(count, len(steps) // _PHASE_STEPS)):
        scores: dict[str, float] = {}
        for position, step in enumerate(phase):
            lateness = 1 + 0.5 * position / len(phase)  # conclusions come late
            for line, score in (*_said(step), *map(_did, actions[step.number])):
                scores[line] = score * lateness
        chosen, room = set(), DIGEST_CHARACTERS
        for line in sorted(scores, key=lambda line: -scores[line]):
            if scores[line] > 0 and len(line) < room:
                chosen.add(line)
                room -= len(line) + 1
        if chosen:
            text = "\n".join(line for line in scores if line in chosen)
            digests.append(Digest(phase[0].number, phase[-1].number, text))
    return digests


def _phases(
    steps: Sequence[Turn], actions: dict[int, list[Action]], count: int
) -> Iterator[Sequence[Turn]]:
    """Of about equal length, each ending where the work came to a point if one is near."""

    def closure(index: int) -> int:
        kinds = {action.kind for action in actions[steps[index].number]}
        return 3 if not kinds else 2 if kinds & {"plan", "test"} else int("command" in kinds)

    start = 0
    for phase in range(1, count + 1):
        even, slack = phase * len(steps) // count, len(steps) // count // 3
        stops = range(even - slack, even + slack + 1) if phase < count else [even]
        stop = max(stops, key=lambda stop: (closure(stop - 1), -abs(stop - even)))
        yield steps[start:stop]
        start = stop


def _said(step: Turn) -> Iterator[tuple[str, float]]:
    for text in step.texts:
        for sentence in prose_sentences(text.value) if text.kind in ("said", "reasoning") else ():
            lead = _LEAD_IN.match(sentence[:40])
            sentence = _short(sentence[lead.end() if lead else 0 :].replace("**", ""), 260)
            if (score := finding_score(sentence)) >= 0.9 and not sentence.endswith(":"):
                yield f"Said: {sentence}", score


def _did(action: Action) -> tuple[str, float]:
    subject = _short(re.sub(r"^cd \S+ && ", "", action.subject), 90)
    if action.kind == "plan" or action.outcome == "pending":
        return "", 0
    if action.outcome == "rejected":
        return f"Tried {subject} -> rejected", 1
    if action.kind == "test":
        passed, summary = read_test_result(action.output, action.outcome, action.is_piped)
        result = summary if passed else error_line(action.output) or summary
        return f"Ran {subject} -> {_short(re.sub(r' in [0-9.]+s', '', result), 140)}", 4
    if action.outcome == "failed" and action.kind not in ("read", "search"):
        return f"Ran {subject} -> {_short(error_line(action.output), 140)}", 3.5
    if action.changes:
        change = action.changes[0]
        verb = {"changed": "Edited", "created": "Wrote"}.get(change.kind, change.kind.title())
        return f"{verb} {_short(change.path, 90)}", 4.5 if verb in ("Edited", "Reverted") else 2
    if action.kind == "read" and action.path:
        return f"Read {_short(action.path, 90)}", 1.5
    return f"Ran {subject}", 0.8


def _short(text: str, width: int) -> str:
    """On one line, with paths cut to their last folder."""
    text = _FOLDERS.sub("", " ".join(text[: 4 * width].split()))
    return text if len(text) <= width else text[:width].rpartition(" ")[0]
