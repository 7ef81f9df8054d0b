"""Picks the least confidence to answer at, from rows that the adapter never saw.

The candidates are "the surest n answers", for sizes that are fixed before any answer is seen.
Each is an exact binomial test, made in order. The first two tests have half of the risk each, and
a test that passes hands its risk on, so the chance that any passes falsely is within the whole
(Wiens' fallback procedure, used as in Learn then Test).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from orchestra_agents.skills.binomial import chance_of_at_most

MOST_ROWS = 20_000


class Graded(NamedTuple):
    confidence: float
    is_right: bool


def choose_threshold(graded: Sequence[Graded], error_rate: float, risk: float) -> float | None:
    """With a chance of at least 1 - `risk`, errors above it are no more than `error_rate`."""
    ranked = sorted((each for each in graded if each.confidence > 0), reverse=True)
    threshold, level = None, 0.0
    for size, own_risk in _tests(error_rate, risk):
        if not ranked or not (level := level + own_risk):
            break
        least = ranked[min(size, len(ranked)) - 1].confidence
        answered = [each.is_right for each in ranked if each.confidence >= least]
        if chance_of_at_most(answered.count(False), len(answered), error_rate) <= level:
            threshold = least
        else:
            level = 0
        if size >= len(ranked):
            break
    return threshold


def fewest_answers(error_rate: float, risk: float) -> int:
    """With fewer, even a faultless skill passes no test."""
    return math.ceil(math.log(risk / 2) / math.log1p(-error_rate))


def answers_needed(observed_rate: float, error_rate: float, risk: float) -> int | None:
    """How many answers would pass a test, if they were wrong as often as observed."""
    size = fewest_answers(error_rate, risk)
    while observed_rate < error_rate and size < MOST_ROWS:
        if chance_of_at_most(round(observed_rate * size), size, error_rate) <= risk / 2:
            return size
        size = math.ceil(1.1 * size)
    return None


def _tests(error_rate: float, risk: float) -> Iterator[tuple[int, float]]:
    """The least size that allows no error, then one, and so on; each with its own risk."""
    size = 0
    for errors in count():
        level = risk / 2 if errors < 2 else risk
        size += 1
        while chance_of_at_most(errors, size, error_rate) > level:
            size += 1
        yield size, risk / 2 if errors < 2 else 0
