"""Whether drafting pays by the clock, for one size of batch.

The planner prices a pass from a table, which leaves out the drafting itself and whatever else the
machine is doing. So whole steps are timed too, with drafts and without, and the quicker way is
taken. The other is tried now and then, since the requests change.
"""

from __future__ import annotations

from statistics import median

WEIGHT = 0.15
"""Of the newest step, in the running mean."""
MARGIN = 0.02
CLEAR_GAIN = 0.3
"""Above this, steps without drafts are not timed again."""
TRIAL_STEPS = 16
PLAIN_SAMPLES = 3


class Payoff:
    """A step's `slowness` is its time for each token, over what the table gives a plain pass."""

    def __init__(self) -> None:
        self._plain = [1.0]
        self._gain = CLEAR_GAIN
        self._steps = 0

    def should_draft(self) -> bool:
        self._steps += 1
        if self._gain >= CLEAR_GAIN:
            return True
        is_trial = self._steps % TRIAL_STEPS == 0 or len(self._plain) < PLAIN_SAMPLES
        return len(self._plain) == PLAIN_SAMPLES and (self._gain > MARGIN) != is_trial

    def record(self, slowness: float, *, drafted: bool) -> None:
        if not drafted:
            self._plain = [*self._plain, slowness][-PLAIN_SAMPLES:]
            return
        # Bounded below, so that one good trial can bring drafting back.
        gain = max(median(self._plain) / slowness - 1, -0.2)
        self._gain += (WEIGHT if self._gain > MARGIN else 2 * WEIGHT) * (gain - self._gain)
