"""More examples from the same ones: a copied value is swapped for another row's."""

from __future__ import annotations

import random
from collections.abc import Hashable, Sequence
from itertools import pairwise

from orchestra_engine.slots import Place, Slot, SlotLesson

SWAPPED_SHARE = 0.5


class Variations:
    """Swaps copied values between rows.

    A choice may depend on them, so only rows that chose alike swap.
    """

    def __init__(self, slots: Sequence[Slot], lessons: Sequence[SlotLesson]) -> None:
        self._slots, self._lessons = slots, lessons
        self._words: dict[Hashable, list[str]] = {}
        for lesson in lessons:
            for place, index in self._swappable(lesson):
                words = self._words.setdefault((index, self._choices(lesson)), [])
                words.append(lesson.text[slice(*place)])

    def epoch(self, number: int) -> list[SlotLesson]:
        draw = random.Random(number)
        return [self._varied(lesson, draw) for lesson in self._lessons]

    def _varied(self, lesson: SlotLesson, draw: random.Random) -> SlotLesson:
        text, choices, shifts = lesson.text, self._choices(lesson), []
        for (start, end), index in reversed(self._swappable(lesson)):
            if draw.random() < SWAPPED_SHARE:
                words = draw.choice(self._words[index, choices])
                text = text[:start] + words + text[end:]
                shifts.append((end, len(words) - (end - start)))

        def moved(place: Place) -> Place:
            start, end = (at + sum(by for after, by in shifts if after <= at) for at in place)
            return start, end

        answers = {
            index: [value if isinstance(value, int) else moved(value) for value in values]
            for index, values in lesson.answers.items()
        }
        return SlotLesson(text, answers)

    def _swappable(self, lesson: SlotLesson) -> list[tuple[Place, int]]:
        """The values that may be swapped, in the text's order.

        There are none if any two overlap.
        """
        places = sorted(
            (value, index)
            for index, values in lesson.answers.items()
            for value in values
            if not isinstance(value, int)
        )
        if any(second[0] < first[1] for (first, _), (second, _) in pairwise(places)):
            return []
        return [(p, i) for p, i in places if self._slots[i].many or len(lesson.answers[i]) == 1]

    def _choices(self, lesson: SlotLesson) -> Hashable:
        answers = lesson.answers.items()
        return tuple((i, *values) for i, values in answers if not self._slots[i].points)
