"""Finds numbers by value, so that 2,500, 2.5k and "two thousand five hundred" agree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal


@dataclass(frozen=True)
class Number:
    start: int
    end: int
    values: frozenset[Decimal]
    """Each way to read it: 5m is five million or five metres. None for a version like 1.2.3."""
    parts: frozenset[Decimal]
    """What else a source that holds it may be said to hold: the 5 of "5 million" or of -5."""
    is_spelled: bool = False


_SMALL = {
    word: value
    for value, forms in enumerate(
        """zero one/first two/second/twice three/third four/fourth five/fifth six/sixth
        seven/seventh eight/eighth nine/ninth ten/tenth eleven/eleventh twelve/twelfth/dozen
        thirteen fourteen fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
    )
    for word in forms.split("/")
}
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70}
_TENS |= {"eighty": 80, "ninety": 90}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"trillion": 10**12}
_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}

_FIGURE = re.compile(
    r"(?P<sign>(?<![^\s(=:])[-−])?(?P<digits>\d{1,40}(?:[.,]\d{1,40}){0,8}|(?<![\w.])\.\d{1,40})"
    rf"(?:[ -]?(?P<scale>{'|'.join(_SCALES)})\b|(?P<suffix>{'|'.join(_SUFFIXES)})\b)?",
    re.IGNORECASE,
)
_NUMBER_WORD = rf"(?a:{'|'.join([*_SMALL, *_TENS, *_SCALES])})\b"
_SPELLED = re.compile(
    rf"(?<!\d )\b{_NUMBER_WORD}(?:(?: ?- ?| | point | and ){_NUMBER_WORD}){{0,12}}", re.IGNORECASE
)


def find_numbers(text: str) -> Iterator[Number]:
    for match in _FIGURE.finditer(text):
        yield _figure(match)
    for match in _SPELLED.finditer(text):
        yield from _paired(list(_spelled(match)))


def _figure(match: re.Match[str]) -> Number:
    digits = match["digits"]
    readings = set()
    for group, point in (",", "."), (".", ","):
        g, p = re.escape(group), re.escape(point)
        if re.fullmatch(rf"(?:\d*|[1-9]\d{{0,2}}(?:{g}\d{{2,3}})*{g}\d{{3}})(?:{p}\d+)?", digits):
            readings.add(Decimal(digits.replace(group, "").replace(point, ".")))
            break  # the English reading, where there is one
    pieces = {Decimal(piece) for piece in re.findall(r"\d+", digits)}
    is_list = "," in digits and not re.search(r",\d{3}", digits)
    scale = _SCALES.get((match["scale"] or "").lower()) or _SUFFIXES.get(
        (match["suffix"] or "").lower(), 1
    )
    values = {reading * scale for reading in readings} | (readings if match["suffix"] else set())
    parts = readings | values | (pieces if is_list else set())
    if match["sign"]:
        values = {-value for value in values}
    return Number(match.start(), match.end(), frozenset(values), frozenset(parts))


def _spelled(match: re.Match[str]) -> Iterator[Number]:
    """A run of number words may hold several numbers, as in "two and three"."""
    run: list[re.Match[str]] = []
    for word in re.finditer(r"[A-Za-z]+", match[0]):
        if run and not _continues([each[0].lower() for each in run], word[0].lower()):
            yield _spelled_number(run, match.start())
            run = []
        if word[0].lower() not in (("and",) if run else ("and", "point")):
            run.append(word)
    if run:
        yield _spelled_number(run, match.start())


def _paired(numbers: list[Number]) -> list[Number]:
    """As they are spoken, "twelve fifty" is a price and "nineteen ninety" a year."""
    if len(numbers) != 2 or numbers[1].start - numbers[0].end > 1:
        return numbers
    high, low = (max(number.values) for number in numbers)
    if high >= 100 or not 10 <= low < 100:
        return numbers
    joined = {high * 100 + low, high + low / 100}
    return [replace(n, values=n.values | joined, parts=n.parts | joined) for n in numbers]


def _continues(run: list[str], word: str) -> bool:
    last = run[-1]
    if "point" in run:
        return _SMALL.get(word, 10) < 10 or word in _SCALES
    if word == "point" or word in _SCALES or last in _SCALES:
        return True
    return last in _TENS and 0 < _SMALL.get(word, 10) < 10


def _spelled_number(run: list[re.Match[str]], offset: int) -> Number:
    total = current = Decimal(0)
    place = Decimal(1)
    parts = set()
    for word in (each[0].lower() for each in run):
        if word == "point":
            place = Decimal("0.1")
        elif word == "hundred":
            current = (current or Decimal(1)) * 100
        elif word in _SCALES:
            parts.add(current or Decimal(1))
            total, current = total + (current or Decimal(1)) * _SCALES[word], Decimal(0)
        else:
            current += (_SMALL | _TENS)[word] * place
            place = place / 10 if place < 1 else place
    values = frozenset([total + current])
    return Number(offset + run[0].start(), offset + run[-1].end(), values, values | parts, True)
