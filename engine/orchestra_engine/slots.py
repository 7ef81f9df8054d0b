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
    """It holds any number of places if it points, and otherwise any number of its options."""
    is_exclusive: bool = field(default=False, repr=False)
    """No word is in two such slots. Training, which goes by `repr`, does not depend on it."""
    parent: int | None = None
    """An earlier slot. This one joins the canvas once that holds one of `parent_options`."""
    parent_options: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class SlotForm:
    """Slots, and the weights that were trained to fill them on an encoder."""

    backbone: str
    slots: Sequence[Slot]
    weights: bytes = field(repr=False)
    """The content of a safetensors file."""
    is_builtin: bool = False
    """It ships with Orchestra. Like an encoder, it counts against none of a run's limits."""


@dataclass(frozen=True, kw_only=True)
class DescribedSlot(Slot):
    """A slot that a general skill reads about. An empty option is null, or in a slot of many, yes.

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
"""The slots of a general skill, which stand for the kinds of described ones."""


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
    """By slot. One of many holds all of its values, and any other may hold any one of them."""


@dataclass(frozen=True)
class DescribedSample(SlotSample):
    slots: Sequence[DescribedSlot]


@dataclass(frozen=True)
class MatchingSample:
    """For a skill with no slots, which embeds: a query should lie nearest to its own options."""

    options: Sequence[str]
    queries: Mapping[str, Sequence[int]]
    """The options that suit each, which may be none."""


@dataclass(frozen=True)
class SlotReading:
    values: Sequence[Value]
    """A slot of many gives all that it holds. Any other gives its guesses, the likeliest first."""
    probabilities: Sequence[float]
    """For each guess; or for a slot of many, the one probability of holding exactly these."""
    claims: Sequence[float] = ()
    """For each guess, the log-odds that its words are this slot's and not free; 0 for an option."""
