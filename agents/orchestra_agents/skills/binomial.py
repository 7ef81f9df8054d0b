"""Exact binomial bounds on an error rate."""

from __future__ import annotations

import math


def binomial_cdf(errors: int, count: int, rate: float) -> float:
    log_ways, total = 0.0, 0.0
    for k in range(min(errors, count) + 1):
        total += math.exp(log_ways + k * math.log(rate) + (count - k) * math.log1p(-rate))
        log_ways += math.log(max(count - k, 1) / (k + 1))
    return total


def highest_rate(errors: int, count: int, risk: float) -> float:
    """Returns the Clopper-Pearson upper bound on the error rate.

    At any higher rate, the probability of so few errors is under `risk`.
    """
    low, high = 0.0, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        is_possible = binomial_cdf(errors, count, middle) > risk
        low, high = (middle, high) if is_possible else (low, middle)
    return high


def lowest_rate(errors: int, count: int, risk: float) -> float:
    return 1 - highest_rate(count - errors, count, risk)
