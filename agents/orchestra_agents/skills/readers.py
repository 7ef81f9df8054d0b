"""Converts the span that a slot points at to a value, and finds a value's spans in a text.

Stored skills name these readers, so what each gives cannot change within a format version.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

from pydantic import BaseModel

from orchestra_agents.forms.anchors import Anchored, Anchors
from orchestra_agents.forms.fields import FormField
from orchestra_agents.text.words import Span, is_unspaced
from orchestra_engine.slots import Place

Preference: TypeAlias = Literal["neither", "first", "last"]

_LAYOUTS = {"date": ["%Y-%m-%d"], "time": ["%H:%M", "%H:%M:%S"], "moment": ["%Y-%m-%dT%H:%M:%S"]}


class IndexedText(Anchors):
    """A text, indexed once for all of its slots."""

    def places(self, value: str) -> list[Place]:
        """Finds where a value appears as whole words, in any spacing.

        Matches in its own case are preferred.
        """
        letters, offsets = self._letters
        for wanted in dict.fromkeys([_squashed(value), _squashed(value).strip(".,")]):
            found = [
                (offsets[match.start()], offsets[match.end() - 1] + 1)
                for match in (re.finditer(re.escape(wanted), letters) if wanted else ())
            ]
            if found := [place for place in found if all(map(self._is_edge, place))]:
                return [p for p in found if self.text[slice(*p)] == value.strip()] or found
        return []

    @cached_property
    def _letters(self) -> tuple[str, list[int]]:
        folded = [(at, c.casefold()) for at, c in enumerate(self.text) if not c.isspace()]
        return "".join(c for _, c in folded), [at for at, c in folded for _ in c]

    def _is_edge(self, at: int) -> bool:
        pair = self.text[max(at - 1, 0) : at + 1]
        is_inside = pair.isdigit() or (pair.isalpha() and not any(map(is_unspaced, pair)))
        return len(pair) < 2 or not is_inside


@dataclass(frozen=True)
class Converted:
    value: Any
    span: Span
    is_ambiguous: bool = False


class Reader(BaseModel, frozen=True):
    kind: Literal["text", "number", "date", "time", "moment"]
    case: Literal["kept", "lower", "upper"] = "kept"
    joins_lines: bool = False
    power: int = 0
    """A number is multiplied by ten to this power: 2 gives cents, and -2 a share from a percent."""
    is_whole: bool = False
    layout: str = ""
    """The `strftime` format of a date or a time."""
    prefers: Preference = "neither"
    """Which reading of 03/04/2026, "half past two" or ($5.00) the examples take."""

    def read(self, passage: IndexedText, place: Place) -> Converted | None:
        if self.kind != "text":
            pointed = Span("", *place)
            touched = [each for each in self._mentions(passage) if each.span.overlaps(pointed)]
            return touched[0] if len(touched) == 1 else None
        words = passage.text[slice(*place)]
        value = " ".join(words.split()) if self.joins_lines else words
        value = {"kept": value, "lower": value.lower(), "upper": value.upper()}[self.case]
        return Converted(value, Span(words, *place))

    def places(self, passage: IndexedText, value: object) -> list[Place]:
        if self.kind == "text":
            return passage.places(value) if isinstance(value, str) else []
        return [(m.span.start, m.span.end) for m in self._mentions(passage) if m.value == value]

    def _mentions(self, passage: IndexedText) -> Iterator[Converted]:
        if self.kind == "number":
            for number in passage.source.numbers:
                has_rival = number.rival is not None
                read = number.rival if has_rival and self.prefers == "last" else number.value
                if read is not None and (value := self._scaled(read)) is not None:
                    span = Span(number.text, number.start, number.end)
                    yield Converted(value, span, has_rival and self.prefers == "neither")
            return
        by_span: dict[Span, list[Anchored]] = {}
        for mention in passage.calendar(self.kind, self.layout):
            assert mention.span
            by_span.setdefault(mention.span, []).append(mention)
        for span, readings in by_span.items():
            taken = readings[-1 if self.prefers == "last" else 0]
            is_open = taken.is_ambiguous and self.prefers == "neither"
            yield Converted(taken.value, Span(span.text, span.start, span.end), is_open)

    def _scaled(self, number: Decimal) -> int | float | None:
        scaled = number.scaleb(self.power)
        if not self.is_whole:
            return float(scaled)
        return int(scaled) if scaled == scaled.to_integral_value() else None


def readers_for(field: FormField, *, of_numbers: bool) -> list[Reader]:
    """Returns the readers that might give the field's values.

    If two fit equally, the earlier is preferred.
    """
    if of_numbers:
        is_whole = field.schema.get("type") == "integer"
        return [
            Reader(kind="number", power=power, is_whole=is_whole, prefers=prefers)
            for power in (0, 2, -2)
            for prefers in get_args(Preference)
        ]
    texts = [
        Reader.model_validate({"kind": "text", "case": case, "joins_lines": joins})
        for case in ("kept", "lower", "upper")
        for joins in (True, False)
    ]
    is_stated = field.kind in _LAYOUTS
    calendars = [
        Reader.model_validate({"kind": kind, "layout": layout, "prefers": prefers})
        for kind, layouts in ({field.kind: [field.layout]} if is_stated else _LAYOUTS).items()
        for layout in layouts
        for prefers in get_args(Preference)
    ]
    return calendars + texts if is_stated else texts + calendars


def _squashed(text: str) -> str:
    return "".join(text.split()).casefold()
