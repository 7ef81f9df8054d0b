"""Picks the least confidence to answer at, from rows that training never saw.

The candidates are "the surest n answers", for sizes that are fixed before any answer is graded.
Each is an exact binomial test, made in order of size. A test that passes hands its risk on, and one
that fails spends it, so the chance that any passes falsely is within the whole (Wiens' fallback
procedure, used as in Learn then Test).

Where the risk is placed decides the power. On the few surest answers, one wrong label would spend
it all, so it goes to two larger sizes: one that a weak skill can pass, and one for a strong skill.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from orchestra_agents.skills.binomial import binomial_cdf

MAX_ROWS = 20_000
STARTS = (0.25, 0.55)
"""The shares of the rows at which the tests start, each with an equal part of the risk."""


class Graded(NamedTuple):
    confidence: float
    is_right: bool


def choose_threshold(graded: Sequence[Graded], error_rate: float, risk: float) -> float | None:
    """Returns the least confidence to answer at, or None if no threshold passes its test.

    With probability 1 - `risk`, the error rate of the answers at or above it is at most
    `error_rate`.
    """
    ranked = sorted((each for each in graded if each.confidence > 0), reverse=True)
    threshold, level = None, 0.0
    for size, own_risk in _tests(len(graded), error_rate, risk):
        if not ranked or not (level := level + own_risk):
            continue
        least = ranked[min(size, len(ranked)) - 1].confidence
        answered = [each.is_right for each in ranked if each.confidence >= least]
        if binomial_cdf(answered.count(False), len(answered), error_rate) <= level:
            threshold = least
        else:
            level = 0
    return threshold


def fewest_answers(error_rate: float, risk: float) -> int:
    """The least number of answers with which a faultless skill can pass a test."""
    return math.ceil(math.log(risk) / math.log1p(-error_rate))


def answers_needed(observed_rate: float, error_rate: float, risk: float) -> int | None:
    """How many answers would pass a test, if they were wrong as often as observed."""
    size = fewest_answers(error_rate, risk)
    while observed_rate < error_rate and size < MAX_ROWS:
        if binomial_cdf(round(observed_rate * size), size, error_rate) <= risk / 2:
            return size
        size = math.ceil(1.1 * size)
    return None


@lru_cache(maxsize=64)
def _tests(rows: int, error_rate: float, risk: float) -> list[tuple[int, float]]:
    """Returns the numbers of surest answers to test, each with its share of the risk.

    With too few rows to allow one error, all of the risk goes to a single starting size.
    """
    part = risk / len(STARTS)
    sizes = [*_least_sizes(rows, error_rate, part)]
    starts = [max((s for s in sizes if s <= share * rows), default=0) for share in STARTS]
    if len(sizes) < 2 or starts[-1] < sizes[1]:
        starts = [fewest_answers(error_rate, risk)] * len(STARTS)
    else:
        starts = [start or sizes[0] for start in starts]
    every = sorted({*starts, *_least_sizes(rows, error_rate, risk), rows})
    return [(size, part * starts.count(size)) for size in every]


def _least_sizes(rows: int, error_rate: float, level: float) -> Iterator[int]:
    """Yields the fewest answers that pass at `level` with no error, then with one, and so on."""
    errors, size = 0, 1
    while size <= rows:
        if binomial_cdf(errors, size, error_rate) <= level:
            yield size
            errors += 1 + errors // 50  # finer steps would cost time, and gain under a percent
        size += 1 + errors // 10
