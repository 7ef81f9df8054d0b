"""Whether drafting pays by the clock, for one size of batch.

The planner prices a pass from a table, which leaves out the drafting itself and whatever else the
machine is doing. So whole steps are timed too, with drafts and without, and the quicker way is
taken. The other is tried now and then, since the requests change.
"""

from __future__ import annotations

WEIGHT = 0.15
"""Of the newest step, in the running mean."""
MARGIN = 0.02
CLEAR_GAIN = 0.3
TRIAL_EVERY, RARE_TRIAL_EVERY = 48, 192
"""The other way is tried for two steps in this many, and more rarely while the gain is clear."""
PLAIN_SAMPLES = 3


class Payoff:
    """A step's `slowness` is its time for each token, over what the table gives a plain pass."""

    def __init__(self) -> None:
        self._plain: list[float] = []
        self._gain = CLEAR_GAIN / 2
        self._steps, self._drafted = 0, False

    def should_draft(self) -> bool:
        self._steps += 1
        if len(self._plain) < PLAIN_SAMPLES:
            return False
        is_trial = self._steps % (TRIAL_EVERY if self._gain < CLEAR_GAIN else RARE_TRIAL_EVERY) < 2
        return (self._gain > MARGIN) != is_trial

    def record(self, slowness: float, *, drafted: bool) -> None:
        if drafted != self._drafted:  # the first step after a change also catches up on the last
            self._drafted = drafted
            return
        if not drafted:
            self._plain = [*self._plain, slowness][-PLAIN_SAMPLES:]
            return
        # Bounded below, so that one good trial can bring drafting back.
        gain = max(min(self._plain) / slowness - 1, -0.2)
        self._gain += (WEIGHT if self._gain > MARGIN else 2 * WEIGHT) * (gain - self._gain)
