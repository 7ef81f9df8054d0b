"""What the record denoiser is asked to fill, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

DEFAULT_BACKBONE = "ibm-granite/granite-embedding-english-r2"
"""The ModernBERT encoder that skills are taught on, and that the built-in ones need."""

Place: TypeAlias = tuple[int, int]
"""The start and end of a stretch of the text, in characters."""

Value: TypeAlias = int | Place
"""An option's index, or a place in the text."""


@dataclass(frozen=True, kw_only=True)
class Slot:
    """One position of a record's canvas."""

    name: str
    options: tuple[str, ...] = ()
    points: bool = False
    """Whether it may hold a place in the text."""
    many: bool = False
    """Whether it holds any number of values: places if it points, and otherwise options."""
    is_exclusive: bool = field(default=False, repr=False)
    """Exclusive slots never share a word of the text.

    This is left out of `repr`, which identifies a slot for training, because training does not
    depend on it.
    """
    parent: int | None = None
    """The index of an earlier slot, which must hold one of `parent_options` for this to apply.

    Until then, this slot is not on the canvas.
    """
    parent_options: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class SlotForm:
    """Slots, and the weights that were trained to fill them on an encoder."""

    backbone: str
    slots: Sequence[Slot]
    weights: bytes = field(repr=False)
    """The content of a safetensors file."""
    is_builtin: bool = False
    """Whether it ships with Orchestra. If so, like an encoder, it counts against no run limit."""


@dataclass(frozen=True, kw_only=True)
class DescribedSlot(Slot):
    """A slot that a general skill fills from its description, without being trained on it.

    An empty option means null, or yes if the slot is `many`.

    It has no parent. The first 48 tokens of its description, and of each option, are read.
    """

    description: str = ""


KINDS = (
    Slot(name="value", options=("null",), points=True),
    Slot(name="values", points=True, many=True),
    Slot(name="choice", options=("none",)),
    Slot(name="flag", options=("yes",), many=True),
    Slot(name="option", options=("chosen",)),
)
"""A general skill's own slots: one for each kind of described slot, and one for an option."""


@dataclass(frozen=True)
class DescribedForm:
    skill: SlotForm
    """A general skill."""
    slots: Sequence[DescribedSlot]

    @property
    def backbone(self) -> str:
        return self.skill.backbone

    @property
    def is_builtin(self) -> bool:
        return self.skill.is_builtin


@dataclass(frozen=True)
class SlotSample:
    """A text, and what its slots should hold."""

    text: str
    answers: Mapping[int, Sequence[Value]]
    """The right values, by slot index. A `many` slot must hold all of them, any other just one."""


@dataclass(frozen=True)
class DescribedSample(SlotSample):
    slots: Sequence[DescribedSlot]


@dataclass(frozen=True)
class MatchingSample:
    """A training sample for a skill that has no slots and embeds texts.

    Each query's embedding should lie nearest to those of its own options.
    """

    options: Sequence[str]
    queries: Mapping[str, Sequence[int]]
    """For each query, the indices of the options that suit it, which may be none."""


@dataclass(frozen=True)
class SlotReading:
    values: Sequence[Value]
    """All the values of a `many` slot. For any other slot, its guesses, the likeliest first."""
    probabilities: Sequence[float]
    """The probability of each guess, or for a `many` slot, that of exactly this set of values."""
    span_log_odds: Sequence[float] = ()
    """For each guess, the log-odds that its words belong to this slot rather than to none.

    It is 0 for an option.
    """
