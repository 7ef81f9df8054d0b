"""Leaves a random share of conversations uncompacted, and compares the two groups' bills."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

MIN_CONVERSATIONS = 20
"""The fewest conversations that each group needs.

Costs vary so widely that a smaller group gives no trustworthy interval.
"""
_QUANTILE, _SKEW = 1.96, 10
"""The normal quantile for 95%. Costs are skewed, so it is raised by `_SKEW` / the group's size."""


@dataclass(frozen=True)
class Saving:
    """The saving and its interval, as shares of a held-out conversation's mean cost."""

    share: float
    low: float
    high: float


def is_held_out(conversation: str, share: float) -> bool:
    """Whether a conversation is in the group that is never compacted.

    A hash of its id decides, so that every process agrees, even after a restart.
    """
    digest = hashlib.sha256(conversation.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8]) < share * 2**64


def billed_saving(compacted: Sequence[float], held_out: Sequence[float]) -> Saving | None:
    """Returns the saving with a 95% interval, or None if there are too few conversations.

    The interval is by the delta method, on the log of the ratio of the means.
    """
    groups = (compacted, held_out)
    if any(len(group) < MIN_CONVERSATIONS or not sum(group) for group in groups):
        return None
    ratio = fmean(compacted) / fmean(held_out)
    error = math.sqrt(sum(variance(group) / len(group) / fmean(group) ** 2 for group in groups))
    spread = math.exp((_QUANTILE + _SKEW / min(map(len, groups))) * error)
    return Saving(1 - ratio, 1 - ratio * spread, 1 - ratio / spread)
