"""Augments the training data by swapping a copied value for another row's."""

from __future__ import annotations

import random
from collections.abc import Hashable, Sequence
from itertools import pairwise

from orchestra_engine.slots import Place, Slot, SlotSample

SWAPPED_SHARE = 0.5


class Variations:
    """Swaps copied values between rows.

    A chosen option may depend on those values, so only rows with the same choices swap.
    """

    def __init__(self, slots: Sequence[Slot], samples: Sequence[SlotSample]) -> None:
        self._slots, self._samples = slots, samples
        self._words: dict[Hashable, list[str]] = {}
        for sample in samples:
            for place, index in self._swappable(sample):
                words = self._words.setdefault((index, self._choices(sample)), [])
                words.append(sample.text[slice(*place)])

    def epoch(self, number: int) -> list[SlotSample]:
        draw = random.Random(number)
        return [self._varied(sample, draw) for sample in self._samples]

    def _varied(self, sample: SlotSample, draw: random.Random) -> SlotSample:
        text, choices, shifts = sample.text, self._choices(sample), []
        for (start, end), index in reversed(self._swappable(sample)):
            if draw.random() < SWAPPED_SHARE:
                words = draw.choice(self._words[index, choices])
                text = text[:start] + words + text[end:]
                shifts.append((end, len(words) - (end - start)))

        def moved(place: Place) -> Place:
            start, end = (at + sum(by for after, by in shifts if after <= at) for at in place)
            return start, end

        answers = {
            index: [value if isinstance(value, int) else moved(value) for value in values]
            for index, values in sample.answers.items()
        }
        return SlotSample(text, answers)

    def _swappable(self, sample: SlotSample) -> list[tuple[Place, int]]:
        """The values that may be swapped, in the text's order.

        There are none if any two overlap.
        """
        places = sorted(
            (value, index)
            for index, values in sample.answers.items()
            for value in values
            if not isinstance(value, int)
        )
        if any(second[0] < first[1] for (first, _), (second, _) in pairwise(places)):
            return []
        return [(p, i) for p, i in places if self._slots[i].many or len(sample.answers[i]) == 1]

    def _choices(self, sample: SlotSample) -> Hashable:
        answers = sample.answers.items()
        return tuple((i, *values) for i, values in answers if not self._slots[i].points)
