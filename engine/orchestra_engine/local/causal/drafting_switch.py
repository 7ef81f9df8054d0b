"""Decides from measured step times whether to draft, for one batch size.

`PassCosts` leaves out the time of drafting itself, and any other load on the machine. So whole
steps are timed with and without drafts, and the faster mode is used. The slower one is tried now
and then, since the requests change.
"""

from __future__ import annotations

WEIGHT = 0.15
"""The weight of the newest step in the running mean."""
MARGIN = 0.02
CLEAR_GAIN = 0.3
TRIAL_EVERY, RARE_TRIAL_EVERY = 48, 192
"""The slower mode is tried for two steps in this many, and more rarely while the gain is clear."""
PLAIN_SAMPLES = 3


class DraftingSwitch:
    """Chooses between drafting and plain decoding, from the step times given to `record`.

    `relative_time` is a step's time per token, divided by what `PassCosts` predicts without drafts.
    """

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

    def record(self, relative_time: float, *, drafted: bool) -> None:
        if drafted != self._drafted:  # the first step after a change also catches up on the last
            self._drafted = drafted
            return
        if not drafted:
            self._plain = [*self._plain, relative_time][-PLAIN_SAMPLES:]
            return
        # Bounded below, so that one good trial can bring drafting back.
        gain = max(min(self._plain) / relative_time - 1, -0.2)
        self._gain += (WEIGHT if self._gain > MARGIN else 2 * WEIGHT) * (gain - self._gain)
