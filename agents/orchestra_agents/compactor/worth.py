"""What each line and name is worth keeping.

Two log-linear models share out the chance of being used again, one among lines and one among
names. `python -m benchmarks.compaction.fit` fits their weights. Fixed bonuses add what an agent
needs without ever typing it again: its own findings, errors and test results.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orchestra_agents.compactor.actions import Action
from orchestra_agents.compactor.evidence import Floats, Indexes, find_names, gather_evidence
from orchestra_agents.compactor.findings import is_restated, rate_findings
from orchestra_agents.compactor.header import Note
from orchestra_agents.compactor.outcomes import error_line, read_test_result
from orchestra_agents.compactor.passages import Line, Passage, is_diff
from orchestra_agents.validator.words import terms

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
LINE_CHARACTERS = 20
"""Shorter lines are too common to count as facts."""

_UNFINISHED = re.compile("pending|in_progress")
_ROUTINE = re.compile(
    r"(?:PASSED|[.s] ) *\[ *\d+%\]$|::\S+ PASSED$|^PASSED |\.\.\. ok$|^--- PASS|^[✓✔] |\.git/"
    r"|^(?:platform \w+ --|cachedir:|rootdir:|configfile:|plugins:|collecting )"
    r"|^-- Docs: |^index \w+\.\."
    r"|test session starts|DeprecationWarning|__pycache__|^Requirement already satisfied"
)
"""Passing tests and the like: full of names, and of no use to the next step."""
_ROUTINE_PENALTY = 3.0
_LINES_SHARE = 1.6
_PROSE_SHARE = 0.25
_VERDICT_SHARE = 0.15
_CONTEXT_SHARE = 0.15
_EDITS_SHARE = 0.3
_DIFF_SHARE = 0.08
_PLAN_SHARE = 0.1
_FILL_SHARE = 0.03
"""Beside 1 for all names."""


@dataclass
class Worth:
    """Facts are distinct lines and names, each worth something once, wherever it is kept."""

    of_fact: list[float]
    facts: dict[Passage, list[Sequence[int]]]
    """For each line."""
    bonus: dict[Passage, list[float]]
    """For each line, in that very place."""


def appraise(
    passages: Sequence[Passage], typed: str, standing: str, notes: Sequence[Note]
) -> Worth:
    """`standing` is the text that is kept in any case, so its facts are worth nothing more."""
    evidence = gather_evidence(passages, typed)
    weights, body, at = _weights(), evidence.body_of_line, evidence.mention_line
    known_lines = {line.strip() for line in standing.split("\n")}
    known_names = set(find_names(standing))

    seen = evidence.line_features
    is_routine = np.array([bool(_ROUTINE.search(text)) for text in evidence.bodies])[body]
    penalty = _ROUTINE_PENALTY * is_routine * (seen["is_output"] + seen["is_listing"])

    line_scores = _score(seen, weights["lines"]) - penalty
    is_fact = np.array(
        [len(b) >= LINE_CHARACTERS and b not in known_lines for b in evidence.bodies]
    )
    line_worth = _LINES_SHARE * _shares(line_scores, body, is_fact)
    name_scores = (_score(seen, weights["names"]) - penalty)[at]
    name_scores += _score(evidence.name_features, weights["names"])[evidence.mention_name]
    is_new = np.array([name not in known_names for name in evidence.names], bool)
    name_worth = _shares(name_scores, evidence.mention_name, is_new)

    # A third kind of fact: a line that says what was found, wherever it is said.
    told = _told(passages, notes)
    told_worth = np.zeros(len(evidence.bodies))
    np.maximum.at(told_worth, body, told)
    now = passages[-1].step.number
    fill = np.array(
        [
            (len(line.text) + 8) / (3 + now - passage.step.number)
            for passage in passages
            for line in passage.lines
        ]
    )
    fill *= np.exp(-penalty)
    focus = 0.3 + seen["file_is_edited"] + seen["file_is_fresh"] + seen["file_heat"]
    spot = 0.3 + seen["definition_heat"] + seen["is_cited"] + seen["heat_nearby"]
    context = (
        seen["is_view"] * (1 - seen["is_stale"]) * (focus * spot) ** 2 / np.exp(seen["size"] / 2)
    )
    bonus = _spread(_FILL_SHARE, fill) + _spread(_CONTEXT_SHARE, context)
    bonus += _spread(_EDITS_SHARE, _edits(passages))
    bonus += _spread(_DIFF_SHARE, _latest_diff(passages))
    bonus += _spread(_PLAN_SHARE, _open_plan(passages))

    offset = len(evidence.bodies)
    facts_of_body = [
        (index, *(offset + name for name in names))
        for index, names in enumerate(evidence.names_of_body)
    ]
    worth = Worth([*(line_worth + told_worth).tolist(), *name_worth.tolist()], {}, {})
    start = 0
    for passage in passages:
        stop = start + len(passage.lines)
        worth.facts[passage] = [facts_of_body[index] for index in body[start:stop].tolist()]
        worth.bonus[passage] = bonus[start:stop].tolist()
        start = stop
    return worth


@cache
def _weights() -> dict[str, dict[str, float]]:
    weights: dict[str, dict[str, float]] = json.loads(WEIGHTS_FILE.read_bytes())
    return weights


def _score(features: Mapping[str, Floats], weights: Mapping[str, float]) -> Floats:
    total: Floats = sum(weights[name] * values for name, values in features.items())  # type: ignore[assignment]
    return total


def _shares(scores: Floats, facts: Indexes, counts: NDArray[np.bool_]) -> Floats:
    """A softmax over the places where facts occur, summed for each fact that counts."""
    odds = np.exp(scores - scores.max(initial=-1e9))
    totals = np.bincount(facts, odds, len(counts)) * counts
    shares: Floats = (totals / max(totals.sum(), 1e-30)).astype(np.float32)
    return shares


def _spread(share: float, weights: ArrayLike) -> Floats:
    values = np.asarray(weights, np.float32)
    spread: Floats = share * values / max(values.sum(), 1e-9)
    return spread


def _edits(passages: Sequence[Passage]) -> list[float]:
    """The lines that an edit added or removed, each edit weighing as much as it is recent."""
    now, weights = passages[-1].step.number, list[float]()
    for action, found in groupby(passages, lambda passage: passage.action):
        lines = [line for passage in found for line in passage.lines]
        old, new = ({ln.body for ln in lines if ln.source == side} for side in ("old", "new"))
        differing = old ^ new if action and action.changes else set()
        is_changed = [ln.source in ("old", "new") and ln.body in differing for ln in lines]
        weight = 1 / (8 + now - action.step) / max(sum(is_changed), 1) ** 0.75 if action else 0
        weights += [weight * changed for changed in is_changed]
    return weights


def _latest_diff(passages: Sequence[Passage]) -> list[bool]:
    """The lines of the latest diff that say what it changes, and where."""
    latest = next((passage for passage in reversed(passages) if is_diff(passage.text)), None)
    return [
        passage is latest and line.text.startswith(("+", "-"))
        for passage in passages
        for line in passage.lines
    ]


def _open_plan(passages: Sequence[Passage]) -> list[bool]:
    """The latest to-do list, while it is unfinished: the agent must send all of it again."""
    return [
        passage.action is not None
        and passage.action.kind == "plan"
        and not line.is_stale
        and bool(_UNFINISHED.search(passage.text.value))
        for passage in passages
        for line in passage.lines
    ]


def _told(passages: Sequence[Passage], notes: Sequence[Note]) -> Floats:
    actions: dict[int, set[Action]] = defaultdict(set)
    for passage in passages:
        actions[passage.step.number] |= {passage.action} if passage.action else set()
    noted = {
        number: said
        for note in notes
        for said in [set(terms(note.text))]
        for number in list(actions)
        if note.first <= number <= note.last
    }
    now = passages[-1].step.number
    prose: list[float] = []
    verdicts: list[float] = []
    for passage in passages:
        recency = 1 / (4 + now - passage.step.number)
        is_answer = passage.text.kind == "said" and not passage.step.calls
        weight = recency**0.5 * (2 if is_answer else 0.5 if passage.text.kind == "reasoning" else 1)
        sentences = [line for line in passage.lines if line.source == "prose" and line.body]
        scores = rate_findings([line.body for line in sentences], actions[passage.step.number - 1])
        rated = {
            line: weight * score**1.5
            for line, score in zip(sentences, scores, strict=True)
            if not is_restated(line.body, noted.get(passage.step.number, set()))
        }
        prose += [rated.get(line, 0) for line in passage.lines]
        keys = _verdicts(passage)
        verdicts += [recency * _is_verdict(line, keys) for line in passage.lines]
    shares = [
        share * np.array(values) / max(sum(values), 1.0)
        for share, values in ((_PROSE_SHARE, prose), (_VERDICT_SHARE, verdicts))
    ]
    told: Floats = (shares[0] + shares[1]).astype(np.float32)
    return told


def _verdicts(passage: Passage) -> list[str]:
    action = passage.action
    if action is None or passage.text.kind != "result" or action.kind in ("search", "plan"):
        return []
    keys = [error_line(action.output)] if action.outcome != "ok" else []
    if action.kind == "test":
        keys += [read_test_result(action.output, action.outcome, action.is_piped)[1], "FAILED "]
    elif action.kind in ("command", "other") and not keys:
        last = (line.body for line in reversed(passage.lines) if len(line.body) > 12)
        keys.append(next(last, ""))
    return [key[:40] for key in keys if key]


def _is_verdict(line: Line, keys: Sequence[str]) -> bool:
    return any(key in line.text for key in keys)
