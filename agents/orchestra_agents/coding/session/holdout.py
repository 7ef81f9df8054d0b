"""Leaves a random share of conversations alone, and compares what the two groups were billed."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

MIN_CONVERSATIONS = 20
"""In each group. Bills are so uneven that with fewer, no interval can be trusted."""
_QUANTILE, _SKEW = 1.96, 10
"""The normal quantile for 95%. Skewed bills need it raised by the second, over the group's size."""


@dataclass(frozen=True)
class Saving:
    """Shares of what a held-out conversation costs on average."""

    share: float
    low: float
    high: float


def is_held_out(conversation: str, share: float) -> bool:
    """By its id, so that every process agrees, after a restart too."""
    digest = hashlib.sha256(conversation.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) < share * 2**64


def billed_saving(compacted: Sequence[float], held_out: Sequence[float]) -> Saving | None:
    """With a 95% interval, by the delta method on the log of the means' ratio. None if too few."""
    groups = (compacted, held_out)
    if any(len(group) < MIN_CONVERSATIONS or not sum(group) for group in groups):
        return None
    ratio = fmean(compacted) / fmean(held_out)
    error = math.sqrt(sum(variance(group) / len(group) / fmean(group) ** 2 for group in groups))
    spread = math.exp((_QUANTILE + _SKEW / min(map(len, groups))) * error)
    return Saving(1 - ratio, 1 - ratio * spread, 1 - ratio / spread)
