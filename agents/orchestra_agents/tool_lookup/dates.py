"""The calendar dates that a request gives, and the layout that a parameter wants them in."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import date

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>(?:{'|'.join(_MONTHS)})[a-z]{{0,6}})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
# 01/02/2024 is not among them: it may be January or February.
_SPELLINGS = [
    re.compile(rf"\b{pattern}\b", re.IGNORECASE)
    for pattern in (
        rf"{_MONTH} {_DAY}(?:, ?| ){_YEAR}",
        rf"{_DAY} (?:of )?{_MONTH}(?:, ?| ){_YEAR}",
        rf"{_YEAR}[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)",
    )
]
_FIELDS = {"y": "%Y", "m": "%m", "d": "%d"}
_FIELD = r"(y{3,4}|mm|dd|year|month|day)"
_LAYOUT = re.compile(rf"\b{_FIELD}([-/.]){_FIELD}\2{_FIELD}\b(?![ T]+hh)", re.IGNORECASE)


def find_dates(text: str) -> list[tuple[str, date]]:
    """Each date, as it is spelt and as what it means."""
    found = []
    for match in (match for spelling in _SPELLINGS for match in spelling.finditer(text)):
        month = match["month"][:3].lower()
        number = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
        with suppress(ValueError):
            found.append((match[0], date(int(match["year"]), number, int(match["day"]))))
    return found


def date_layout(description: str) -> str | None:
    """The `strftime` format that a description such as "as MM/DD/YYYY" asks for."""
    if match := _LAYOUT.search(description):
        fields = [_FIELDS[field[0].lower()] for field in match.group(1, 3, 4)]
        return match[2].join(fields) if len(set(fields)) == 3 else None
    return None
