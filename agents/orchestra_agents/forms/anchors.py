"""Locates a model's values in the source text, and converts the matching words in code."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, TypeVar

from orchestra_agents.forms.fields import FormField, Shape
from orchestra_agents.text.dates import DateSpan, find_dates
from orchestra_agents.text.grounding import Source
from orchestra_agents.text.numbers import Number, find_numbers
from orchestra_agents.text.times import TimeSpan, find_durations
from orchestra_agents.text.words import Span, is_unspaced, spell_out, terms

T = TypeVar("T", bound=Span)

NEAR_COPY = 0.8
"""The least similarity between a miscopied value and the words that it is matched to."""
_LONGEST_COPY = 1000
_MAX_ATTEMPTS = 64
_PATTERNS: dict[Shape, re.Pattern[str]] = {
    "email": re.compile(r"(?<![\w.+'-])\w[\w.+'-]*@[\w-]+(?:\.[\w-]+)+"),
    "url": re.compile(r"\b(?:[a-z]{2,12}://|www\.)[^\s<>\"']*[^\s<>\"'.,;:!?)\]]"),
    "phone": re.compile(r"(?<![\w/.:-])[+(]?\d(?:[ ().-]{0,2}\d){6,14}(?![\w/:]|[.-]\d)"),
}
_WORD = re.compile(r"[^\W_]+")
_COMPOUND = re.compile(r"\w[-_./@]\w")
_RUN = re.compile(r"(\d+)|([^\W\d_]+)|(.)", re.DOTALL)
_RANGE = re.compile(r" ?[-–] ?| (?:to|until) ")
_AT = re.compile(r"T|,? (?:(?:at|from|on) )?")


@dataclass(frozen=True)
class Anchored:
    value: Any
    span: Span | None
    """None for a value that is inferred, not copied: a flag, a null or an implied choice."""
    is_ambiguous: bool = False
    """Whether the words have another reading, as 03/04/2026 does."""


class Anchors:
    """A text, and the values that it can give to a field."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.source = Source(text)

    def anchor(self, field: FormField, written: object) -> Anchored | None:
        """Locates a model's value for a scalar field. Returns None if it is not in the text."""
        if field.kind == "flag":
            return Anchored(written, None) if isinstance(written, bool) else None
        if field.kind == "choice":
            named = (each for each in self.mentions(field) or () if each.value == written)
            return next(named, Anchored(written, None) if written in field.options else None)
        if isinstance(written, bool) or not isinstance(written, str | int | float):
            return None
        if field.kind == "any" and not isinstance(written, str):
            place = self.source.locate(written)
            return Anchored(written, place) if place else None
        mentions = self.mentions(field)
        if mentions is None:
            place = self.place(str(written))
            return Anchored(place.text, place) if place else None
        if meant := self._meaning(field, written, mentions):
            return meant
        place = self.place(written) if isinstance(written, str) else None
        return self.within(field, place) if place else None

    def within(self, field: FormField, place: Span) -> Anchored | None:
        """Converts the words at `place` to a value of the field, if they give exactly one."""
        mentions = self.mentions(field)
        inside = [each for each in mentions or () if each.span and each.span.overlaps(place)]
        if mentions is None or (field.shape == "date" and not inside):  # such as "next weekend"
            whole = self._widened(place.start, place.end)
            return Anchored(whole.text, whole)
        return inside[0] if len({each.span for each in inside}) == 1 else None

    def pointed(self, field: FormField, place: Span) -> Anchored | None:
        """Like `within`, but a free-text field takes the words exactly as they are."""
        if field.kind != "text" or field.shape in ("email", "phone"):
            return self.within(field, place)
        whole = self.within(field, place) if field.shape == "url" else None
        return whole or Anchored(place.text, place)

    def rivals(self, field: FormField, found: Anchored) -> list[Anchored]:
        """Returns the text's other values of the same kind as `found`.

        For an id, those are the strings with the same pattern of letters and digits.
        """
        mentions = self.mentions(field)
        if mentions is None and isinstance(found.value, str):
            mentions = self._like(found.value)
        return [
            each
            for each in mentions or ()
            if identity(each.value) != identity(found.value)
            and not (each.span and found.span and each.span.overlaps(found.span))
        ]

    def cuts_a_compound(self, field: FormField, found: Anchored) -> bool:
        """Whether the found words are only a part of a path, a version, an id or the like."""
        if field.kind != "text" or found.span is None:
            return False
        edges = found.span.start - 2, found.span.end - 1
        return any(at >= 0 and _COMPOUND.match(self.text, at) for at in edges)

    def mentions(self, field: FormField) -> list[Anchored] | None:
        """Returns every value of the field's kind in the text, or None for free text."""
        match field.kind:
            case "number":
                return [*self._quantities(field)]
            case "date" | "time" | "moment":
                return self.calendar(field.kind, field.layout)
            case "choice":
                return [
                    Anchored(option, place)
                    for option in field.options
                    for name in dict.fromkeys([str(option), spell_out(str(option))])
                    for place in self.source.places(name)
                ]
            case "flag":
                return []
        if field.shape is None:
            return None
        places = self.source.dates if field.shape == "date" else self._shaped(field.shape)
        return [Anchored(place.text, place) for place in places]

    def calendar(self, kind: str, layout: str) -> list[Anchored]:
        """Returns every reading of each date, time or datetime, in a `strftime` layout."""
        if kind == "moment":
            return [Anchored(at.strftime(layout), span, twice) for at, span, twice in self._moments]
        return [
            Anchored(value.strftime(layout), span, len(span.values) > 1)
            for span in (self.source.dates if kind == "date" else self.source.times)
            for value in span.values
        ]

    def may_have_missed(self, field: FormField) -> bool:
        """Whether the text may hold a value for the field even though none was found.

        That is a date that cannot be converted, such as "3 May" in no known year, or a duration
        that a model may not have recognized.
        """
        if field.kind == "number":
            return bool(field.unit_seconds and self._durations)
        if field.kind == "moment":
            return bool(self.source.dates or self.source.times)
        return field.kind == "date" and any(not day.values for day in self.source.dates)

    def place(self, written: str) -> Span | None:
        """Finds the whole words that a string copies, allowing for a typo or a respelled number."""
        if not (written := written.strip()):
            return None
        if exact := self.source.locate(written):
            return self._widened(exact.start, exact.end)
        if (figures := find_numbers(written)) and figures[0].text == written:
            value = figures[0].value
            return next(
                (each for each in self.source.numbers if value and each.value == value), None
            )
        return self._nearest(written) if len(written) <= _LONGEST_COPY else None

    def nearness(self, field: FormField, span: Span) -> float:
        """Scores how close a word of the field's name is to the span, from 0 to 1 (adjacent)."""
        text, nearest = self.text, 0.0
        for place in islice(self.source.places(span.text), _MAX_ATTEMPTS):
            before = re.findall(r"\w+", text[max(0, place.start - 60) : place.start])[:-5:-1]
            after = re.findall(r"\w+", text[place.end : place.end + 30].partition("\n")[0])[:2]
            for distance, word in [*enumerate(before), *enumerate(after)]:
                if not field.name_terms.isdisjoint(terms(word)):
                    nearest = max(nearest, 2 / (2 + distance))
        return nearest

    @cached_property
    def terms(self) -> frozenset[str]:
        return frozenset(terms(self.text))

    def _meaning(
        self, field: FormField, written: str | float, mentions: list[Anchored]
    ) -> Anchored | None:
        """Finds the mention that has the same value as `written`, however it is spelled."""
        wanted: list[Any] = [written]
        if isinstance(written, str):
            own = Anchors(written).mentions(field) or []
            wanted += [each.value for each in own if each.span == own[0].span]
        for value in wanted:
            if found := next((each for each in mentions if each.value == value), None):
                return found
        days = find_dates(str(written)) if field.shape == "date" else []
        for mention in mentions:
            span = mention.span
            if isinstance(span, DateSpan) and any(map(span.may_be, days[0].values if days else ())):
                return mention
            if isinstance(span, Number) and not isinstance(written, str):
                if Decimal(str(written)) in span.values:
                    return Anchored(written, span, is_ambiguous=True)
                if Decimal(str(written)) in span.parts:  # the 2 of "two dozen"
                    return mention
        return None

    def _quantities(self, field: FormField) -> Iterator[Anchored]:
        lengths = [*self._durations] if field.unit_seconds else []
        found = [(span, Decimal(str(s)) / (field.unit_seconds or 1)) for span, s in lengths]
        others = _not_overlapping(self._free_numbers, (span for span, _ in lengths))
        found += [(number, number.value) for number in others if number.value is not None]
        for span, value in found:
            is_ambiguous = isinstance(span, Number) and span.rival is not None
            if value == int(value):
                yield Anchored(int(value), span, is_ambiguous)
            elif field.schema.get("type") != "integer":
                yield Anchored(float(value), span, is_ambiguous)

    def _like(self, value: str) -> list[Anchored]:
        shaped = [self._shaped(shape) for shape, form in _PATTERNS.items() if form.fullmatch(value)]
        if not shaped and any(map(str.isdigit, value)):
            runs = (
                r"\d+" if digits else r"[^\W\d_]+" if letters else re.escape(mark)
                for digits, letters, mark in _RUN.findall(value)
            )
            matches = re.finditer(rf"(?<!\w){''.join(runs)}(?!\w)", self.text)
            shaped = [[self._span(*match.span()) for match in matches]]
        return [Anchored(span.text, span) for spans in shaped for span in spans]

    def _shaped(self, shape: Shape) -> list[Span]:
        places = [Span(match[0], *match.span()) for match in _PATTERNS[shape].finditer(self.text)]
        return _not_overlapping(places, self.source.dates) if shape == "phone" else places

    def _nearest(self, written: str) -> Span | None:
        """Finds the span most like the string, among those that begin or end as it does."""
        own = [word.casefold() for word in _WORD.findall(written)]
        wanted, size, found = "".join(own), len(own), self._words
        stretches = {
            (first, last)
            for at, word in enumerate(found if own else ())
            for length in range(max(1, size - 2), size + 3)
            for first, last, edge in ((at, at + length - 1, 0), (at - length + 1, at, -1))
            if first >= 0 and last < len(found) and _similar(word[0].casefold(), own[edge])
        }
        best, likeness = None, NEAR_COPY
        for first, last in sorted(stretches, reverse=True)[-_MAX_ATTEMPTS:]:
            letters = "".join(word[0] for word in found[first : last + 1]).casefold()
            # A wrong digit makes a different number, so figures get no allowance for typos.
            if re.findall(r"\d", letters) == re.findall(r"\d", wanted) or size > 4:
                ratio = SequenceMatcher(None, wanted, letters, autojunk=False).ratio()
                if ratio >= likeness:
                    best, likeness = (found[first].start(), found[last].end()), ratio
        return best and self._widened(*best)

    def _widened(self, start: int, end: int) -> Span:
        """Widens a span so that it never holds only part of a word or of an email address."""
        text = self.text
        while start and _joins(text[start - 1], text[start]):
            start -= 1
        while end < len(text) and _joins(text[end - 1], text[end]):
            end += 1
        for address in self._shaped("email") if "@" in text[start:end] else ():
            if address.start < end and start < address.end:
                start, end = min(start, address.start), max(end, address.end)
        return self._span(start, end)

    def _span(self, start: int, end: int) -> Span:
        return Span(self.text[start:end], start, end)

    @cached_property
    def _words(self) -> list[re.Match[str]]:
        return [*_WORD.finditer(self.text)]

    @cached_property
    def _free_numbers(self) -> list[Number]:
        """The numbers that are not part of a date or a time of day."""
        days = [day for day in self.source.dates if not day.is_inferred or day.month_day]
        return _not_overlapping(self.source.numbers, [*days, *self.source.times])

    @cached_property
    def _durations(self) -> list[tuple[Span, float]]:
        """The durations in seconds, such as "half an hour" and "2-3:30pm"."""
        found: list[tuple[Span, float]] = [
            (length, length.value.total_seconds()) for length in find_durations(self.text)
        ]
        for begin, end in pairwise(self.source.times):
            if _RANGE.fullmatch(self.text, begin.end, end.start):
                length = _on_any_day(end.value) - _on_any_day(begin.value)
                found.append((self._span(begin.start, end.end), length.seconds))
        return found

    @cached_property
    def _moments(self) -> list[tuple[datetime, Span, bool]]:
        """Each date that is next to a time, as (datetime, span, whether it is ambiguous)."""
        found = []
        spans: list[Span] = [*self.source.dates, *self.source.times]
        for first, last in pairwise(sorted(spans, key=lambda span: span.start)):
            day, clock = (first, last) if isinstance(first, DateSpan) else (last, first)
            is_pair = _AT.fullmatch(self.text, first.end, last.start)
            if is_pair and isinstance(day, DateSpan) and isinstance(clock, TimeSpan):
                readings = [datetime.combine(d, t) for d in day.values for t in clock.values]
                span = self._span(first.start, last.end)
                found += [(reading, span, len(readings) > 1) for reading in readings]
        return found


def identity(value: object) -> Hashable:
    """Returns a comparison key that ignores a string's case, spacing and end punctuation."""
    if isinstance(value, str):
        return "".join(value.split()).strip(".,").casefold()
    return value if isinstance(value, Hashable) else repr(value)


def _not_overlapping(spans: Iterable[T], others: Iterable[Span]) -> list[T]:
    taken = {offset for other in others for offset in range(other.start, other.end)}
    return [span for span in spans if taken.isdisjoint(range(span.start, span.end))]


def _on_any_day(clock: time) -> datetime:
    return datetime.combine(date.min, clock)


def _similar(word: str, other: str) -> bool:
    return word[:2] == other[:2] or (len(other) > 1 and word[-3:] == other[-3:]) or other in word


def _joins(left: str, right: str) -> bool:
    return left.isalnum() and right.isalnum() and not (is_unspaced(left) or is_unspaced(right))
