"""Decides when a chore is taught, which rows test the new skill, and the risk of that test.

A skill is trained on older rows. Its shadow test uses sampled rows that came later, which no
earlier test has seen. The tests of one chore share one risk (significance level), which is spent as
its sample grows (as in Lan and DeMets' group sequential trials). So the chance that any of its
skills ever breaks the error rate is within that risk, however often it is taught.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from orchestra.teaching.run import CONFIDENCE, held_out_count
from orchestra.teaching.threshold import fewest_answers

GROWTH = 1.5
"""Teaching again is worthwhile once the training rows have grown by this factor."""
ENOUGH_SHARE = 0.95
"""A skill that is sure of this share of calls is not taught again."""
HALF_SPENT_ERRORS = 75
"""Half of the risk is spent once the sample has this many rows divided by the error rate."""


def risk_of(sampled: int, tested_at: int, error_rate: float) -> float:
    """The risk for a test after `sampled` rows in all, when the last test was after `tested_at`."""

    def left(rows: int) -> float:
        return 1 / math.sqrt(1 + 3 * rows * error_rate / HALF_SPENT_ERRORS)

    return (1 - CONFIDENCE) * (left(tested_at) - left(sampled))


def shadow_start(
    rows: Sequence[int], untested: Sequence[int], trained: int, error_rate: float, risk: float
) -> int | None:
    """Returns the first row of a new skill's shadow test, or None if it is too soon to teach one.

    `rows` are the ids of all recorded rows, and `untested` of those that the test may use, both
    ascending. The latest skill was trained on `trained` rows.
    """
    count = min(held_out_count(len(rows), error_rate), len(untested))
    if risk <= 0 or count < fewest_answers(error_rate, risk):
        return None
    older = sum(row < untested[-count] for row in rows)
    is_ample = count >= 0.9 * held_out_count(older + count, error_rate)
    return untested[-count] if is_ample and older >= GROWTH * trained else None
