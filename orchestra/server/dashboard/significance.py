"""Tells a change between two sets of runs from noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["worse", "unclear", "same", "better"]
"""`unclear` is a large rise among runs that vary too much to rule out chance."""

MIN_RUNS = 5
"""The runs that each side needs before their own variance is used."""
STANDARD_ERRORS = 2.0
LARGE, SMALL = 1.2, 1.05
"""The least ratios that count as a change when the variance is unknown, and when it is known."""


@dataclass(frozen=True)
class Sample:
    """The count, mean and variance of a measure that has one value for each run."""

    count: int
    mean: float
    variance: float

    @classmethod
    def of(cls, values: Sequence[float], count: int | None = None) -> Sample:
        """Summarizes `values`, padded with zeros to `count` of them."""
        count = len(values) if count is None else count
        mean = sum(values) / max(count, 1)
        squares = sum((value - mean) ** 2 for value in values) + (count - len(values)) * mean**2
        return cls(count, mean, squares / max(count - 1, 1))


def judge(before: Sample, after: Sample, floors: tuple[float, float] = (0, 0)) -> Verdict:
    """Compares an amount of which more is worse, by Welch's test if there are enough runs.

    `floors` are the least differences that count, beside the ratios `LARGE` and `SMALL`.
    """
    low, high = sorted((before.mean, after.mean))
    direction: Verdict = "worse" if after.mean > before.mean else "better"
    is_large = high > max(LARGE * low, low + floors[0])
    if min(before.count, after.count) < MIN_RUNS:
        return direction if is_large else "same"
    if high > max(SMALL * low, low + floors[1]) and _is_significant(before, after):
        return direction
    return "unclear" if is_large and direction == "worse" else "same"


def judge_failures(before: tuple[int, int], after: tuple[int, int]) -> Verdict:
    """Compares two failure rates, each given as (failed, total). A rise is never called `same`."""
    old, new = (Sample.of([1.0] * failed, count) for failed, count in (before, after))
    if new.mean == old.mean:
        return "same"
    is_sure = min(old.count, new.count) < MIN_RUNS or _is_significant(old, new)
    if new.mean > old.mean:
        return "worse" if is_sure else "unclear"
    return "better" if is_sure else "same"


def _is_significant(before: Sample, after: Sample) -> bool:
    error = math.sqrt(before.variance / before.count + after.variance / after.count)
    return abs(after.mean - before.mean) > STANDARD_ERRORS * error
