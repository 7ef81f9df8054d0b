"""Parses numbers and dates as spreadsheets write them.

One unambiguous cell often shows how to read the others.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date

import regex

from orchestra_agents.text.dates import find_dates
from orchestra_engine.errors import InputError

_LONGEST_NUMBER = 400
_CURRENCY = regex.compile(r"^([-+]?)\p{Sc}\s*|\s*\p{Sc}$")
_NUMBERS = {
    mark: regex.compile(
        rf"(?P<whole>[-+]?(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}))"
        rf"(?P<rest>(?:[{mark}]\d+)?(?<=\d)(?:[eE][-+]?\d+)?)",
        regex.ASCII,
    )
    for mark, group in ((".", "[, '’\u00a0\u202f]"), (",", "[. '’\u00a0\u202f]"))
}


@dataclass(frozen=True)
class Notation:
    """How a column writes its numbers and dates, as far as that is known."""

    decimal_mark: str | None = None
    dates: Mapping[str, tuple[date, ...]] = field(default_factory=dict)

    def number(self, written: str, *, is_whole: bool) -> int | float | None:
        found = readings(written, is_whole=is_whole)
        if len(values := sorted({*found.values()})) < 2:
            return values[0] if values else None
        if self.decimal_mark is None:
            raise InputError(
                f"{written!r} may be {values[0]:g} or {values[1]:g}. Write it without a thousands "
                "separator, or with a fourth decimal."
            )
        return found[self.decimal_mark]

    def day(self, written: str) -> date | None:
        days = self.dates.get(written) or dates_in([written]).get(written, ())
        if len(days) > 1:
            raise InputError(f"{written!r} may be {days[0]} or {days[1]}. Write it as YYYY-MM-DD.")
        return days[0] if days else None


def readings(written: str, *, is_whole: bool = False) -> dict[str, int | float]:
    """Parses a number with each decimal mark that fits, and returns the values by mark.

    `1,200` has two readings, and `12,5` has one.
    """
    plain = _CURRENCY.sub(r"\1", written.strip().replace("\N{MINUS SIGN}", "-"))
    found: dict[str, int | float] = {}
    for mark, pattern in _NUMBERS.items():
        if len(plain) <= _LONGEST_NUMBER and (match := pattern.fullmatch(plain)):
            whole, rest = regex.sub(r"[^\d-]", "", match["whole"]), match["rest"].replace(",", ".")
            if math.isfinite(value := float(whole + rest)):
                found[mark] = value if rest else int(whole)
    wholes: dict[str, int | float] = {
        mark: int(value) for mark, value in found.items() if value == int(value)
    }
    return wholes if is_whole and wholes else found


def decimal_marks(cells: Iterable[str], *, is_whole: bool) -> set[str]:
    """The decimal marks of those cells that can be read in only one way."""
    return {
        mark for cell in cells if len(f := readings(cell, is_whole=is_whole)) == 1 for mark in f
    }


def dates_in(cells: Iterable[str]) -> dict[str, tuple[date, ...]]:
    spans = find_dates("\n".join(dict.fromkeys(cells)))
    return {span.text: span.values for span in spans if not span.is_inferred}
