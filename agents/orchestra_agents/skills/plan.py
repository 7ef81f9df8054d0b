"""How a record is spread over slots.

Each part turns a value into slot targets, and reads it back.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, Field

from orchestra_agents.skills.readers import Converted, IndexedText, Reader
from orchestra_agents.skills.shorthand import agree, comparison_key
from orchestra_agents.text.words import Span
from orchestra_engine.schema_faults import schema_faults
from orchestra_engine.slots import Place, SlotReading, Value

Answers: TypeAlias = Iterator[tuple[int, list[Value]]]


@dataclass
class Filled:
    """One request's slot readings, and what decoding them found. Dicts are keyed by field path."""

    passage: IndexedText
    readings: list[SlotReading | None]
    confidence: dict[str, float] = field(default_factory=dict)
    spans: dict[str, Span] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    places: list[tuple[Place, str]] = field(default_factory=list)
    """The place of each value, with its field. All items of a list have the list's path."""

    def doubt(self, path: str, reason: str) -> None:
        self.confidence[path] = 0.0
        self.doubts.append(reason)


class Constant(BaseModel):
    kind: Literal["constant"] = "constant"
    value: Any = None

    def answers(self, passage: IndexedText, value: Any) -> Answers:
        yield from ()

    def read(self, filled: Filled, path: str) -> Any:
        filled.confidence[path] = 1.0
        return self.value


class _SlotPart(BaseModel):
    slot: int = 0
    values: list[Any] = []
    """The values that its options stand for. None is null, or an absent field."""
    reader: Reader | None = None
    rules: dict[str, Any] = {}
    """The schema's keywords that a value copied from the text could violate."""
    placeholder: Any = None
    """A valid but meaningless value, for when one is required and the text has none."""

    def _converted(self, filled: Filled, place: Place) -> Converted | None:
        found = self.reader.read(filled.passage, place) if self.reader else None
        is_refused = found and self.rules and schema_faults(self.rules, found.value, formats=True)
        return None if is_refused else found

    def _note(self, filled: Filled, path: str, found: Converted) -> None:
        filled.spans[path] = found.span
        if found.is_ambiguous:
            filled.doubt(path, f"The words for {path} can be read in two ways.")


class Single(_SlotPart):
    """A slot for one value.

    It has one more option than `values`, which stands for any value that it cannot give.
    """

    kind: Literal["single"] = "single"

    def right_values(self, passage: IndexedText, value: Any) -> list[Value]:
        options = [at for at, own in enumerate(self.values) if agree(own, value)]
        is_pointed = self.reader and value is not None
        return [
            *options,
            *(self.reader.places(passage, value) if self.reader and is_pointed else ()),
        ]

    def answers(self, passage: IndexedText, value: Any) -> Answers:
        yield self.slot, self.right_values(passage, value) or [len(self.values)]

    def meaning(self, filled: Filled, guess: Value) -> tuple[Any, Converted | None] | None:
        """Converts a slot's guess to a value and its source words, or None if it is invalid."""
        if isinstance(guess, int):
            return (self.values[guess], None) if guess < len(self.values) else None
        found = self._converted(filled, guess)
        return (found.value, found) if found else None

    def read(self, filled: Filled, path: str) -> Any:
        if (reading := filled.readings[self.slot]) is None:
            return self.values[0] if self.values else self.placeholder
        shares: dict[Hashable, float] = {}
        firsts: dict[Hashable, tuple[Any, Converted | None]] = {}
        for guess, probability in zip(reading.values, reading.probabilities, strict=True):
            if meant := self.meaning(filled, guess):
                firsts.setdefault(key := comparison_key(meant[0]), meant)
                shares[key] = shares.get(key, 0.0) + probability
        if not shares:
            filled.doubt(path, f"No valid value for {path} was found, so it holds a placeholder.")
            return self.placeholder
        best = max(shares, key=shares.__getitem__)
        value, found = firsts[best]
        filled.confidence[path] = min(shares[best], 1.0)
        if found:
            self._note(filled, path, found)
            filled.places.append(((found.span.start, found.span.end), path))
        return value


class Several(_SlotPart):
    """A slot for a list: options in the order of `values`, or spans in the order of the text."""

    kind: Literal["several"] = "several"
    is_unique: bool = True
    fewest: int = 0
    most: int | None = None

    def right_values(self, passage: IndexedText, items: Sequence[Any]) -> list[Value]:
        if not self.reader:
            return [at for at, own in enumerate(self.values) if any(agree(own, i) for i in items)]
        places = {place for item in items for place in self.reader.places(passage, item)}
        return sorted(place for place in places if not is_within(place, places))

    def answers(self, passage: IndexedText, value: Any) -> Answers:
        yield self.slot, self.right_values(passage, value or ())

    def read(self, filled: Filled, path: str) -> Any:
        reading = filled.readings[self.slot] or SlotReading((), [1.0])
        filled.confidence[path] = reading.probabilities[0]
        items: list[Any] = []
        for held in reading.values:
            if isinstance(held, int):
                items.append(self.values[held])
            elif (found := self._converted(filled, held)) is None:
                filled.doubt(path, f"An item of {path} is not valid, and was left out.")
            else:
                filled.places.append(((found.span.start, found.span.end), path))
                if not (self.is_unique and any(agree(found.value, item) for item in items)):
                    self._note(filled, f"{path}.{len(items)}", found)
                    items.append(found.value)
        if not self.fewest <= len(items) <= (math.inf if self.most is None else self.most):
            filled.doubt(path, f"{len(items)} items were found for {path}, which cannot be right.")
            spare = [own for own in self.values if own not in items]
            items = (items + spare + [self.placeholder] * self.fewest)[
                : max(self.fewest, len(items))
            ]
        return items[: self.most]


class Members(BaseModel):
    kind: Literal["members"] = "members"
    members: dict[str, Part]
    nullable: list[str] = []
    """The members that are given as null when absent. Others are left out."""

    def answers(self, passage: IndexedText, value: Any) -> Answers:
        for name, part in self.members.items():
            yield from part.answers(passage, (value or {}).get(name))

    def read(self, filled: Filled, path: str) -> Any:
        read = {name: part.read(filled, _under(path, name)) for name, part in self.members.items()}
        return {name: v for name, v in read.items() if v is not None or name in self.nullable}


class Branches(BaseModel):
    """A slot chooses among a union's schemas, and only the slots of that one follow."""

    kind: Literal["branches"] = "branches"
    slot: int
    schemas: list[dict[str, Any]]
    parts: list[Part]

    def answers(self, passage: IndexedText, value: Any) -> Answers:
        if (index := branch_of(self.schemas, value)) is not None:
            yield self.slot, [index]
            yield from self.parts[index].answers(passage, value)

    def read(self, filled: Filled, path: str) -> Any:
        reading = filled.readings[self.slot] or SlotReading([0], [0.0])
        index = reading.values[0]
        assert isinstance(index, int)
        value = self.parts[index].read(filled, path)
        filled.confidence[path] = filled.confidence.get(path, 1.0) * reading.probabilities[0]
        return value


Part: TypeAlias = Annotated[
    Constant | Single | Several | Members | Branches, Field(discriminator="kind")
]


def branch_of(schemas: Sequence[dict[str, Any]], value: Any) -> int | None:
    return next((at for at, schema in enumerate(schemas) if not schema_faults(schema, value)), None)


def is_within(place: Place, others: set[Place]) -> bool:
    return any(o != place and o[0] <= place[0] and place[1] <= o[1] for o in others)


def _under(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
