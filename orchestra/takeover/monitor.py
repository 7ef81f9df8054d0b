"""Watches a live skill for a rise in disagreement and for drifting inputs, by Page's CUSUM.

Each sum gathers the log-likelihood ratio of "it has changed" to "it is as promised", and never
falls below zero. So a long good record does not delay the alarm.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

ALARM = 6.5
"""The CUSUM threshold. At exactly the promised rate, a false alarm takes thousands of audits."""
DRIFT_ALARM = 14.0
MIN_SAMPLED, WEAKNESS_SAMPLED = 0.02, 0.1
"""The least share of calls that is sampled, and the most that is added for an unsure skill.

A skill that answers less is sampled more, which also gathers the rows for a better one.
"""
SUSPICIOUS, SUSPICIOUS_SAMPLED = 1.0, 0.25
"""While `Monitor.sharp` is above the first value, the second is the share of calls sampled.

So after a disagreement, audits are frequent until agreements have outweighed it.
"""


@dataclass
class Monitor:
    error_rate: float
    share_sure: float
    """The share of calls that the skill was sure of in its shadow test."""
    slight: float = 0.0
    sharp: float = 0.0
    """The CUSUM sums that detect twice the promised error rate (`slight`), and five times."""
    drift: float = 0.0
    """The sum that detects the skill being sure only half as often."""
    has_drifted: bool = False
    """While set, every call is audited. It is cleared when `drift` is back at zero."""

    @property
    def sampled_share(self) -> float:
        if self.has_drifted:
            return 1.0
        usual = MIN_SAMPLED + WEAKNESS_SAMPLED * (1 - self.share_sure)
        return SUSPICIOUS_SAMPLED if self.sharp > SUSPICIOUS else usual

    @property
    def disagrees(self) -> bool:
        return max(self.slight, self.sharp) > ALARM

    def note_audit(self, differed: bool) -> None:
        rate, most = self.error_rate, (1 + self.error_rate) / 2
        self.slight = _cusum_step(self.slight, differed, rate, min(2 * rate, most))
        self.sharp = _cusum_step(self.sharp, differed, rate, min(5 * rate, most))

    def note_attempt(self, is_sure: bool) -> None:
        drift = _cusum_step(self.drift, is_sure, 0.85 * self.share_sure, 0.45 * self.share_sure)
        self.drift = min(drift, DRIFT_ALARM)
        self.has_drifted = drift > DRIFT_ALARM or (self.has_drifted and drift > 0)


def _cusum_step(total: float, happened: bool, promised: float, changed: float) -> float:
    ratio = changed / promised if happened else (1 - changed) / (1 - promised)
    return max(total + math.log(ratio), 0.0)
