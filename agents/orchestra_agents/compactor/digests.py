"""Divides the work into phases, and selects from each the few lines that a note is written from."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestra_agents.compactor.actions import Action, read_actions
from orchestra_agents.compactor.findings import rate_findings, refers_back
from orchestra_agents.compactor.outcomes import error_line, read_test_result
from orchestra_agents.compactor.passages import prose_sentences
from orchestra_agents.transcripts import Turn

MAX_PHASES = 6
DIGEST_CHARACTERS = 500
_DIGEST_LINES = 4
_FINDING_CHARACTERS = 220
_PHASE_STEPS = 3
"""The fewest steps that are worth a note."""
_FOLDERS = re.compile(r"(?<![\w:/.])/?(?:[\w.@-]+/){2,}(?=[\w.@-]+/[\w.@-]+(?![\w./@-]))")
_LEAD_IN = re.compile(
    r"(?:THOUGHT:|<think>|\w+[!,]|I see\W|It (?:seems|appears) that|[^\w`]|\d\.)*\s*(?=\w|`)"
)


@dataclass(frozen=True)
class Finding:
    step: int
    text: str
    """Without markup, and with short paths."""
    quote: str
    score: float


@dataclass(frozen=True)
class Digest:
    first: int
    last: int
    text: str
    """What was done, and the best finding. Given more findings, a small model mixes them up."""
    findings: Sequence[Finding]
    """What the agent said that it learned, best first."""


def build_digests(steps: Sequence[Turn], count: int = MAX_PHASES) -> list[Digest]:
    actions = defaultdict(list)
    for action in read_actions(steps):
        actions[action.step].append(action)
    digests = []
    for phase in _phases(steps, actions, min(count, len(steps) // _PHASE_STEPS)):
        found = (_finding(step, actions[step.number - 1]) for step in phase)
        findings = sorted(filter(None, found), key=lambda finding: -finding.score)
        scores: dict[str, float] = {}
        for step in phase:
            if findings and findings[0].step == step.number:
                scores[f"Said: {findings[0].text}"] = 5
            scores.update(map(_did, actions[step.number]))
        chosen, room = set[str](), DIGEST_CHARACTERS
        for line in sorted(scores, key=lambda line: -scores[line]):
            if scores[line] > 0 and len(line) < room and len(chosen) < _DIGEST_LINES:
                chosen.add(line)
                room -= len(line) + 1
        if chosen:
            text = "\n".join(line for line in scores if line in chosen)
            digests.append(Digest(phase[0].number, phase[-1].number, text, findings))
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


def _finding(step: Turn, earlier: Sequence[Action]) -> Finding | None:
    """The step's best sentence that can be read alone, with the one before if it needs that."""
    texts = [text.value for text in step.texts if text.kind in ("said", "reasoning")]
    sentences = [sentence for text in texts for sentence in prose_sentences(text)]
    findings = []
    for index, score in enumerate(rate_findings(sentences, earlier)):
        start = index - (index > 0 and refers_back(sentences[index]))
        quote = " ".join(sentences[start : index + 1])
        lead = _LEAD_IN.match(quote[:40])
        quote = quote[lead.end() if lead else 0 :]
        text = _short(quote.replace("**", "").replace("`", ""), _FINDING_CHARACTERS)
        score *= min(1, len(text) / 70) * (0.5 if refers_back(text) else 1)
        if score >= 1.5 and not text.endswith(":"):
            findings.append(Finding(step.number, text, quote, score))
    said = " ".join(" ".join(texts).split())
    findings.sort(key=lambda finding: -finding.score)
    return next((finding for finding in findings if finding.quote in said), None)


def _did(action: Action) -> tuple[str, float]:
    subject = _short(re.sub(r"^cd \S+ && ", "", action.subject), 90)
    if action.kind == "plan" or action.outcome == "pending":
        return "", 0
    if action.outcome == "rejected":
        return f"Tried {subject} -> rejected", 1
    if action.kind == "test":
        passed, summary = read_test_result(action.output, action.outcome, action.is_piped)
        result = summary if passed else error_line(action.output) or summary
        verdict = "failed with " if passed is False else ""
        result = _short(re.sub(r" in [0-9.]+s", "", result), 140)
        return f"Ran {subject} -> {verdict}{result}", 3.5 if result else 0
    if action.outcome == "failed" and action.kind not in ("read", "search"):
        return f"Ran {subject} -> failed with {_short(error_line(action.output), 140)}", 2.5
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
    return text if len(text) <= width else text[:width].rpartition(" ")[0] + " ..."
