"""The layout for slots that a general skill was never taught, and knows only by description.

The text is followed by one segment for each slot and for each of its options: a description, and
then a mask token. The general skill's own slots are the `KINDS` of such segments. Its head's
outputs are rearranged into those that a skill taught on the described slots would give, so the two
are decoded alike.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.records.layout import KEYS, QUERIES, Array, Inputs, Layout, SlotValues
from orchestra_engine.local.records.tokens import Tokenizer, Tokens
from orchestra_engine.slots import KINDS, DescribedSlot, Slot

VALUE, VALUES, CHOICE, FLAG, OPTION = range(len(KINDS))
GENERAL = Layout(KINDS)


def kind_of(slot: Slot) -> int:
    if slot.points:
        return VALUES if slot.many else VALUE
    return FLAG if slot.many else CHOICE


@dataclass(frozen=True)
class _Segment:
    kind: int
    words: list[int]
    name: list[int]


class DescribedLayout(Layout):
    def __init__(self, slots: Sequence[DescribedSlot], tokenizer: Tokenizer) -> None:
        super().__init__(slots)
        self._segments: list[_Segment] = []
        self._own: list[int] = []  # each slot's segment
        self._of_options: list[int] = []
        for slot in slots:
            self._own.append(own := len(self._segments))
            words, name = tokenizer.description(slot.description), tokenizer.description(slot.name)
            self._segments.append(_Segment(kind_of(slot), words, name))
            for option in slot.options:
                self._of_options.append(len(self._segments) if option else own)
                if option:
                    self._segments.append(_Segment(OPTION, tokenizer.description(option), []))
        self._starts = [*accumulate((len(s.words) + 1 for s in self._segments), initial=0)]

    def positions(self, settled: Mapping[int, SlotValues]) -> int:
        return self._starts[-1]

    def inputs(
        self,
        tokens: Tokens,
        settled: Mapping[int, SlotValues],
        table: NDArray[np.float16],
        mask: int,
    ) -> Inputs:
        """Returns the input embeddings of the text and of every segment.

        The embeddings of a segment's kind and of its slot's name are added to its mask token. The
        kind's mark is added to each token of its description.
        """
        ids = tokens.ids + [each for segment in self._segments for each in (*segment.words, mask)]
        fixed, entries = table[ids].astype(np.float32), list[int]()
        for segment, end in zip(self._segments, self._starts[1:], strict=True):
            entries += [len(KINDS) + segment.kind] * len(segment.words) + [segment.kind]
            if segment.name:
                fixed[len(tokens) + end - 1] += table[segment.name].mean(axis=0, dtype=np.float32)
        return Inputs(fixed, [*range(len(tokens), len(ids))], entries)

    def gathered(self, outputs: Array, convert: Callable[[Any], Array]) -> Array:
        """Rearranges the general head's outputs into those of a head taught on these slots.

        `convert` turns a numpy array into the array type of `outputs`.
        """
        size = len(outputs) - self._starts[-1]
        # A segment's state is half its mask's, and half the mean of all its positions.
        pooling = np.zeros((len(self._segments), self._starts[-1]), np.float32)
        for row, start, end in zip(pooling, self._starts, self._starts[1:], strict=False):
            row[start:end] = 0.5 / (end - start)
            row[end - 1] += 0.5
        states = convert(pooling) @ outputs[size:]
        gathered = convert(np.zeros((size + len(self.slots), self.logits.stop), np.float32))
        gathered[:size, KEYS] = outputs[:size, KEYS]
        gathered[size:, QUERIES] = states[self._own, QUERIES]
        pointing = [kind_of(slot) for slot in self.slots if slot.points]
        columns = [column for kind in pointing for column in GENERAL.role_columns(kind)]
        gathered[:size, self.own_scores] = outputs[:size, columns]
        rows = [size + at for at, slot in enumerate(self.slots) for _ in slot.options]
        kinds = [self._segments[segment].kind for segment in self._of_options]
        columns = [GENERAL.logits.start + GENERAL.options(kind).start for kind in kinds]
        logits = [*range(self.logits.start, self.logits.stop)]
        gathered[rows, logits] = states[self._of_options, columns]
        return gathered
