"""Scores how useful each line and name is to keep.

Two log-linear models give the probability of being used again, one over lines and one over names.
`python -m benchmarks.compaction.fit` fits their weights. Two fixed bonuses cover what an agent
needs without ever typing it again: its sub-agents' reports, and whatever is recent.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orchestra_agents.coding.compaction.read.passages import HistoryPassage
from orchestra_agents.coding.compaction.score.evidence import Evidence, Floats, Indexes, find_names

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
LINE_CHARACTERS = 20
"""Shorter lines are too common to count as facts."""

_ROUTINE = re.compile(
    r"(?:PASSED|[.s] ) *\[ *\d+%\]$|::\S+ PASSED$|^PASSED |\.\.\. ok$|^--- PASS|^[✓✔] |\.git/"
    r"|^(?:platform \w+ --|cachedir:|rootdir:|configfile:|plugins:|collecting )"
    r"|^-- Docs: |^index \w+\.\."
    r"|test session starts|DeprecationWarning|__pycache__|^Requirement already satisfied"
)
"""Matches routine output, such as passing tests, whose many names the agent does not need."""
_ROUTINE_PENALTY = 3.0
_REPORTS_SHARE = 0.05
_RECENCY_SHARE = 0.01
"""The totals of the two bonuses. For scale, all names' scores sum to 1, and so do all lines'."""


@dataclass
class Utility:
    """The value of keeping text.

    A fact is a distinct line or name, and counts once wherever it is kept.
    """

    of_fact: list[float]
    facts: dict[HistoryPassage, list[Sequence[int]]]
    """The indexes of each line's facts."""
    bonus: dict[HistoryPassage, list[float]]
    """Each line's bonus. Unlike a fact's value, it belongs to this one occurrence of the line."""

    def bonus_of(self, passage: HistoryPassage, lines: Iterable[int]) -> float:
        """Sums these lines' bonuses. A long line earns none if a copy is already kept elsewhere."""
        facts, bonus, texts = self.facts[passage], self.bonus[passage], passage.lines
        return sum(
            bonus[index]
            for index in lines
            if self.of_fact[facts[index][0]] or len(texts[index].body) < LINE_CHARACTERS
        )


def score_history(evidence: Evidence, standing: str) -> Utility:
    """Scores every line and name. `standing` is text that is kept anyway, so its facts score 0."""
    passages = evidence.passages
    weights, body, at = _weights(), evidence.body_of_line, evidence.mention_line
    known_lines = {line.lstrip("+-").strip() for line in standing.split("\n")}
    known_names = set(find_names(standing))

    seen = evidence.line_features
    is_routine = np.array([bool(_ROUTINE.search(text)) for text in evidence.bodies])[body]
    penalty = _ROUTINE_PENALTY * is_routine * (seen["is_output"] + seen["is_listing"])

    line_scores = _score(seen, weights["lines"]) - penalty
    is_fact = np.array(
        [len(b) >= LINE_CHARACTERS and b not in known_lines for b in evidence.bodies]
    )
    line_worth = _shares(line_scores, body, is_fact) + 1e-12 * is_fact
    name_scores = (_score(seen, weights["names"]) - penalty)[at]
    name_scores += _score(evidence.name_features, weights["names"])[evidence.mention_name]
    is_new = np.array([name not in known_names for name in evidence.names], bool)
    name_worth = _shares(name_scores, evidence.mention_name, is_new)

    now = passages[-1].step.number
    fill = np.array(
        [
            (len(line.text) + 8) / (3 + now - passage.step.number)
            for passage in passages
            for line in passage.lines
        ]
    )
    fill *= np.exp(-penalty)
    bonus = _spread(_RECENCY_SHARE, fill) + _spread(_REPORTS_SHARE, _reports(passages))

    offset = len(evidence.bodies)
    facts_of_body = [
        (index, *(offset + name for name in names))
        for index, names in enumerate(evidence.names_of_body)
    ]
    utility = Utility([*line_worth.tolist(), *name_worth.tolist()], {}, {})
    start = 0
    for passage in passages:
        stop = start + len(passage.lines)
        utility.facts[passage] = [facts_of_body[index] for index in body[start:stop].tolist()]
        utility.bonus[passage] = bonus[start:stop].tolist()
        start = stop
    return utility


@cache
def _weights() -> dict[str, dict[str, float]]:
    weights: dict[str, dict[str, float]] = json.loads(WEIGHTS_FILE.read_bytes())
    return weights


def _score(features: Mapping[str, Floats], weights: Mapping[str, float]) -> Floats:
    total: Floats = sum(weights[name] * values for name, values in features.items())  # type: ignore[assignment]
    return total


def _shares(scores: Floats, facts: Indexes, counts: NDArray[np.bool_]) -> Floats:
    """Takes a softmax over all occurrences of facts, and sums it for each fact.

    A fact that is False in `counts` gets 0, and the rest sum to 1.
    """
    odds = np.exp(scores - scores.max(initial=-1e9))
    totals = np.bincount(facts, odds, len(counts)) * counts
    shares: Floats = (totals / max(totals.sum(), 1e-30)).astype(np.float32)
    return shares


def _spread(share: float, weights: ArrayLike) -> Floats:
    values = np.asarray(weights, np.float32)
    spread: Floats = share * values / max(values.sum(), 1e-9)
    return spread


def _reports(passages: Sequence[HistoryPassage]) -> list[float]:
    """Weights each line of a sub-agent's or service's answer. The first lines weigh most."""
    return [
        is_report / (5 + place)
        for passage in passages
        for event in [passage.event if passage.text.kind == "result" else None]
        for is_report in [event is not None and event.kind == "other" and not event.continues]
        for place in range(len(passage.lines))
    ]
