"""Where each slot's numbers lie in a skill's embeddings and in the outputs of its head.

Stored skills were trained on this layout, so it cannot change within a format version.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.tokens import Tokens
from orchestra_engine.slots import Slot

Array = TypeVar("Array", bound=Any)

START, END, INSIDE = ROLES = range(3)
"""A slot scores each token in these roles. A multi-valued slot does not use `END`."""
KEY_WIDTH = 32
KEYS = slice(0, len(ROLES) * KEY_WIDTH)
QUERIES = slice(KEYS.stop, 2 * KEYS.stop)

Span: TypeAlias = tuple[int, int]
"""The indexes of a span's first and last token."""
SlotValues: TypeAlias = Sequence[int | Span]
"""The options and spans that a settled slot holds."""


@dataclass(frozen=True)
class Inputs:
    """A canvas's input embeddings.

    `fixed` comes from the backbone's table. The skill's embedding `entries[i]` is to be added to
    row `rows[i]` of it.
    """

    fixed: Floats
    rows: list[int]
    entries: list[int]


class Layout:
    """Maps a form's slots to rows of a skill's embeddings and to columns of its head's outputs.

    The embeddings are one for each slot, then each slot's mark (which is added to the tokens of its
    settled spans), and then one for each option.

    The head gives every position a key and a query for each role, then each pointing slot's own
    score for each role, and then a logit for each option.
    """

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = slots
        roles = [*accumulate((len(ROLES) * slot.points for slot in slots), initial=QUERIES.stop)]
        self._roles = roles[:-1]
        self._options = [*accumulate((len(slot.options) for slot in slots), initial=0)]
        self.own_scores = slice(QUERIES.stop, roles[-1])
        self.logits = slice(roles[-1], roles[-1] + self._options[-1])
        self.entries = 2 * len(slots) + self._options[-1]

    def role_columns(self, index: int) -> range:
        return range(self._roles[index], self._roles[index] + len(ROLES))

    def options(self, index: int) -> slice:
        """The range of a slot's options within the `logits`."""
        return slice(self._options[index], self._options[index + 1])

    def shown(self, settled: Mapping[int, SlotValues]) -> list[int]:
        """Returns the slots on the canvas: those with no parent, and those their parent selects."""
        return [
            index
            for index, slot in enumerate(self.slots)
            if slot.parent is None
            or any(value in slot.parent_options for value in settled.get(slot.parent, ()))
        ]

    def positions(self, settled: Mapping[int, SlotValues]) -> int:
        """Returns how many positions follow the text."""
        return len(self.shown(settled))

    def gathered(self, outputs: Array, convert: Callable[[Any], Array]) -> Array:
        """Returns the head's outputs with a row for each token, then one for each shown slot.

        In this layout they already have that form.
        """
        return outputs

    def inputs(
        self,
        tokens: Tokens,
        settled: Mapping[int, SlotValues],
        table: NDArray[np.float16],
        mask: int,
    ) -> Inputs:
        """Returns the input embeddings of the text and of the shown slots.

        An open slot is the `mask` token. A slot that holds spans is the mean of their tokens, and
        its mark is added to those tokens.
        """
        shown, count = self.shown(settled), len(self.slots)
        fixed = table[tokens.ids + [mask] * len(shown)].astype(np.float32)
        rows, entries = [*range(len(tokens), len(fixed))], [*shown]
        for row, index in enumerate(shown, len(tokens)):
            if index not in settled:
                continue
            options = [value for value in settled[index] if isinstance(value, int)]
            spans = [value for value in settled[index] if not isinstance(value, int)]
            marked = [at for first, last in spans for at in range(first, last + 1)]
            fixed[row] = fixed[marked].mean(axis=0) if marked else 0
            rows += marked + [row] * len(options)
            entries += [count + index] * len(marked)
            entries += [2 * count + self._options[index] + option for option in options]
        return Inputs(fixed, rows, entries)
