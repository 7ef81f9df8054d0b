"""Finds numbers and amounts by value, so that 2,500, 2.5k and "twenty-five hundred" agree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal

import text_to_num  # type: ignore[import-untyped]

from orchestra_agents.text.words import Span


@dataclass(frozen=True)
class Number(Span):
    """A number in a text. Its span includes sign and scale ("-1.5 million"), but not the unit."""

    value: Decimal | None
    """The likeliest reading. None for a version such as 1.2.3."""
    values: frozenset[Decimal]
    """Every reading: 5m is five metres or five million, and 5% is 5 or 0.05."""
    parts: frozenset[Decimal] = frozenset()
    """Other values that this number supports in a claim, such as the 5 of "5 million" or -5."""
    is_spelled: bool = False
    unit: str = ""
    """"%", or a currency as it is written."""
    rival: Decimal | None = None
    """Another reading that the notation leaves open: accountants write -5.00 as (5.00)."""


_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"trillion": 10**12}
_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9}
_UNCOUNTED = {"twice": 2, "dozen": 12, "half a dozen": 6, "half a million": 500_000}

_CURRENCY = r"[$€£¥₹₩]|(?<![A-Za-z])(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|INR|CNY|RM|Rs\.?)(?![A-Za-z])"
_FIGURE = re.compile(
    rf"""(?P<sign>(?<![^\s(=:\[,])[-−](?:(?P<signed_unit>(?-i:{_CURRENCY}))\ ?)?
                |(?<=[$€£¥₹₩])[-−])?"""
    r"""(?P<digits>(?<![\w.,:/-])[1-9]\d{0,2}(?:\ \d{3}){1,4},\d\d(?![\d.,]?\d)
              |\d{1,40}(?:[.,]\d{1,40}|['’\u00a0\u202f]\d{3}(?!\d)){0,8}|(?<![\w.])\.\d{1,40})
    (?:(?:e|\ ?[x×*]\ ?10\^)(?P<power>[-+]?\d{1,2})(?!\w))?
    (?P<suffix>(?:k|m|bn?)\b)?""",
    re.IGNORECASE | re.VERBOSE,
)
# A loose pattern, which only spares text2num the words that cannot be numbers.
NUMBER_WORD = (
    r"(?a:(?:zero|one|tw[oe]|th(?:ree|ir|ousand)|f(?:our|ort|i[fvr])|s(?:ix|even|econd)|eigh|nin"
    r"|ten|eleven|hundred|[mb]illion)[a-z]{0,7}(?<!s))\b"
)
_SPELLED = re.compile(
    rf"\b(?:(?P<uncounted>{'|'.join(_UNCOUNTED)})\b"
    rf"|{NUMBER_WORD}(?:(?: ?- ?| | point | and ){NUMBER_WORD}){{0,12}})",
    re.IGNORECASE,
)
_FRACTION = re.compile(r" and a half\b", re.IGNORECASE)
_SCALE = re.compile(rf"[ -]?(?a:({'|'.join(_SCALES)}))\b", re.IGNORECASE)
_MINUS = re.compile(r"\b(?:minus|negative) \Z", re.IGNORECASE)
_UNIT_BEFORE = re.compile(rf"({_CURRENCY}) ?\Z")
_UNIT_AFTER = re.compile(
    rf" ?(?:(?P<percent>%|per ?cent\b)|(?P<name>(?:{_CURRENCY})(?! ?\d)"
    r"|(?i:(?:dollar|euro|pound|rupee|franc)s?|yen)\b))"
)
_OPENED = re.compile(rf"\((?:(?:{_CURRENCY}) ?)?\Z")
_CLOSED = re.compile(rf"(?: ?(?:{_CURRENCY}))?\)")
_CENTS = re.compile(r" (?:cents?|pence)\b", re.IGNORECASE)


def find_numbers(text: str) -> list[Number]:
    """Finds the numbers in a text, in order, one per phrase. Number words are read as English."""
    bare = [*map(_figure, _FIGURE.finditer(text))]
    bare += (number for match in _SPELLED.finditer(text) for number in _spelled(match))
    found: list[Number] = []
    for number in sorted(bare, key=lambda number: number.start):
        if found and number.start < found[-1].end:
            continue  # the scale of the one before
        number = _with_brackets(text, _with_unit(text, _scaled(text, number)))
        if found and (amount := _with_cents(text, found[-1], number)):
            found[-1] = amount
        else:
            found.append(number)
    return found


def parse_number(text: str) -> Decimal | None:
    """Returns the value of a text such as "$1,250.50", or None unless it has exactly one number."""
    found = find_numbers(text)
    return found[0].value if len(found) == 1 else None


def _figure(match: re.Match[str]) -> Number:
    digits = re.sub(r"[^\d.,]", "", match["digits"])
    is_list = "," in digits and not re.search(r",\d{3}", digits)
    parts = {Decimal(piece) for piece in re.findall(r"\d+", digits) if is_list}
    readings = []
    for group, point in (",", "."), (".", ","):  # the English reading, where there is one
        g, p = re.escape(group), re.escape(point)
        if re.fullmatch(rf"(?:\d*|[1-9]\d{{0,2}}(?:{g}\d{{2,3}})*{g}\d{{3}})(?:{p}\d+)?", digits):
            plain = digits.replace(group, "").replace(point, ".")
            readings = [Decimal(f"{plain}e{match['power'] or 0}")]
            break
    if readings and (suffix := match["suffix"]):
        # A small m is metres and b is bytes, unless it is money.
        is_unit = suffix in ("m", "b", "B") and not _unit_before(match.string, match.start())
        scaled = readings[0] * _SUFFIXES[suffix.casefold()]
        readings = [readings[0], scaled] if is_unit else [scaled, readings[0]]
    parts.update(readings)
    pieces = [piece.replace(",", ".") for piece in match["digits"].split(" ")]
    rival = Decimal(pieces[1]) if len(pieces) == 2 else None  # 4 217,60 may be four at 217,60
    parts.update(map(Decimal, pieces if rival else ()))
    if match["sign"]:
        readings = [reading.copy_negate() for reading in readings]
    value, unit = readings[0] if readings else None, match["signed_unit"] or ""
    return Number(
        match[0], *match.span(), value, frozenset(readings), frozenset(parts), False, unit, rival
    )


@dataclass
class _Token(text_to_num.Token):  # type: ignore[misc]
    match: re.Match[str]

    def text(self) -> str:
        return self.match[0]


def _spelled(match: re.Match[str]) -> Iterator[Number]:
    """Yields the numbers in a run of number words. "Two and three" holds two of them."""
    if match["uncounted"]:
        found = [(*match.span(), Decimal(_UNCOUNTED.get(match[0].casefold(), 0)))]
    else:
        tokens = [*map(_Token, re.compile(r"\w+").finditer(match.string, *match.span()))]
        found = [
            (
                tokens[n.start].match.start(),
                tokens[n.end - 1].match.end(),
                Decimal(f"{n.value:.15g}"),
            )
            for n in text_to_num.find_numbers(tokens, "en", 0)
        ]
    spoken: set[Decimal] = set()
    if len(found) == 2 and found[1][0] - found[0][1] == 1:
        high, low = found[0][2], found[1][2]
        if high < 100 and 10 <= low < 100:  # "twelve fifty" is a price, "nineteen ninety" a year
            spoken = {high * 100 + low, high + low / 100}
    for start, end, value in found:
        parts = {value, *(value / scale for scale in (10**3, 10**6, 10**9) if value % scale == 0)}
        if minus := _MINUS.search(match.string, max(0, start - 10), start):
            start, value = minus.start(), -value
        text = match.string[start:end]
        yield Number(text, start, end, value, frozenset({value, *spoken}), frozenset(parts), True)


def _scaled(text: str, number: Number) -> Number:
    value, end = number.value, number.end
    if value is None:
        return number
    if half := _FRACTION.match(text, end):
        value, end = value + Decimal("0.5").copy_sign(value), half.end()
    for _ in range(2):  # "3 hundred thousand"
        if scale := _SCALE.match(text, end):
            value, end = value * _SCALES[scale[1].lower()], scale.end()
    return number if end == number.end else _extended(text, number, end, value)


def _with_unit(text: str, number: Number) -> Number:
    after = _UNIT_AFTER.match(text, number.end)
    if after and after["percent"]:
        shares = {value / 100 for value in number.values}
        return replace(number, unit="%", values=number.values | shares)
    unit = _unit_before(text, number.start) or (after["name"] if after else "")
    if unit in ("€", "EUR") and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", number.text):
        whole = Decimal(number.text.replace(".", ""))  # where euros are used, a point groups
        number = replace(number, value=whole, values=number.values | {whole})
    return replace(number, unit=unit) if unit else number


def _with_brackets(text: str, number: Number) -> Number:
    is_amount = number.unit not in ("", "%") or re.search(r"\d[.,]\d\d\Z", number.text)
    if not (is_amount and number.value and number.value > 0 and _CLOSED.match(text, number.end)):
        return number
    if not _OPENED.search(text, max(0, number.start - 5), number.start):
        return number
    return replace(number, values=number.values | {-number.value}, rival=-number.value)


def _unit_before(text: str, start: int) -> str:
    match = _UNIT_BEFORE.search(text, max(0, start - 4), start)
    return match[1] if match else ""


def _with_cents(text: str, whole: Number, cents: Number) -> Number | None:
    """Merges "12 dollars and fifty cents" into one amount. Returns None for any other pair."""
    name = _CENTS.match(text, cents.end)
    if not (name and whole.unit and whole.value is not None and cents.value is not None):
        return None
    if text[whole.end : cents.start].split() not in ([whole.unit], [whole.unit, "and"]):
        return None
    both = replace(whole, parts=whole.parts | cents.parts)
    return _extended(text, both, name.end(), whole.value + cents.value / 100)


def _extended(text: str, number: Number, end: int, value: Decimal) -> Number:
    parts = number.parts | {abs(value)}
    phrase = text[number.start : end]
    return replace(
        number, text=phrase, end=end, value=value, values=frozenset([value]), parts=parts
    )
