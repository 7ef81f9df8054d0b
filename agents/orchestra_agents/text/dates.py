"""Finds calendar dates. Their shapes are matched here; dateparser reads those that have words."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from text_to_num import alpha2digit  # type: ignore[import-untyped]

from orchestra_agents.text.numbers import NUMBER_WORD
from orchestra_agents.text.words import Span

_LANGUAGES = ["en", "de", "fr", "es", "it", "pt", "nl"]
_LEAP_YEAR = date(2000, 1, 1)

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_WEEKDAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_ORDINAL = rf"(?:(?:twenty|thirty)[ -])?{NUMBER_WORD}(?<=st|nd|rd|th)"
_DAY = rf"(?:\d\d?(?:st|nd|rd|th)?|{_ORDINAL})"
_COUNT = rf"(?:\d{{1,3}}|a|{NUMBER_WORD})\ (?:day|week|month|year)s?"
_UNTIL = r"(?<=\d)[-–]\d\d?(?!\d)"
"""The end of a range of days, as in "3-5 May", which is read as its first."""
_YEAR = r"[12]\d{3}(?![\d:])"
_DATE = re.compile(
    rf"""(?: (?<![\w/])(?<!\d[.:-])
      | (?<=\w[/:-])(?=\d\d?\.\d\d?\.\d{{4}})  # after an id, with separators of its own
      | (?<=\w[/:])(?=\d{{4}}-\d\d-\d\d)
      | (?<=\d{{5}}[/-])(?=\d\d?(?:/\d\d?/|-\d\d?-)\d{{4}}) )
    (?: (?:(?:{_WEEKDAY}|mon|tue|wed|thu|fri|sat|sun)\.?,?\ (?:the\ )?)?
        (?: (?P<year_first>\d{{4}}(?P<a>[-/.])\d\d?(?P=a)\d\d?|\d{{4}}年\d\d?月\d\d?日)
          | (?P<year_last>\d\d?(?P<b>[-/])\d\d?(?P=b)(?:\d\d){{1,2}}
                         |\d\d?\.\d\d?\.\d{{4}}|\d\d\.\d\d\.\d\d)
          | (?P<full>{_DAY}(?:{_UNTIL})?\.?[ -]?(?:of\ )?{_MONTH}\.?,?[ -]?(?:{_YEAR}|['’]\d\d)
                    |\d\d?[-/]{_MONTH}[-/](?:\d\d){{1,2}}
                    |{_MONTH}\.?\ (?:the\ )?{_DAY}(?:{_UNTIL})?(?:,\ ?|\ ){_YEAR}
                    |\d\d?(?:\.|er)?\ (?:de\ )?[jfmasondeg][^\W\d]{{2,9}}\ (?:de\ )?{_YEAR})
          | (?P<yearless>{_DAY}\ (?:of\ |(?-i:(?!may))){_MONTH}  # not "3 may fail"
                        |{_MONTH}\.?\ (?:the\ )?{_DAY}(?!:\d)) )
      | (?P<relative>(?:(?:the\ )?day\ (?:after|before)\ )?(?:tomorrow|yesterday)|today|tonight
                    |(?:(?:next|last|this)\ )?{_WEEKDAY}|in\ {_COUNT}|{_COUNT}\ ago) )
    (?:(?<=[\d日])(?=T\d)|(?<=日)|(?![\w/]|[.,]\d))""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class DateSpan(Span):
    values: tuple[date, ...]
    """The readings, likeliest first: 03/04/2026 has two. Empty if the year cannot be known."""
    is_inferred: bool = False
    """Whether it is relative or has no year, so that its values depend on a reference date."""
    month_day: tuple[int, int] | None = None
    """The month and day, for a date that is written without its year."""

    @property
    def value(self) -> date | None:
        return self.values[0] if self.values else None

    def may_be(self, day: date) -> bool:
        return day in self.values if self.values else self.month_day == (day.month, day.day)


def find_dates(text: str, today: date | None = None) -> list[DateSpan]:
    """Finds the dates in a text, in order.

    "3 May" and "tomorrow" are resolved against `today`, or else the text's first full date.
    """
    matches = [(match, _stated(match)) for match in _DATE.finditer(text)]
    # One date that can be read only one way, as 28/12/2026, settles the others.
    orders = {next(iter(read)) for m, read in matches if m["b"] and len(read) == 1}
    stated = {
        match: tuple(dict.fromkeys(v for order, v in read.items() if {order} == orders))
        or tuple(dict.fromkeys(read.values()))
        for match, read in matches
    }
    today = today or next((values[0] for values in stated.values() if values), None)
    found = []
    for match, values in stated.items():
        if values:
            found.append(DateSpan(match[0], *match.span(), values))
        elif match["relative"]:
            values = _counted(match["relative"].lower(), today) if today else ()
            found.append(DateSpan(match[0], *match.span(), values, True))
        elif match["yearless"] and (day := _read(f"{match['yearless']} {_LEAP_YEAR.year}")):
            values = _nearest(day, today) if today else ()
            found.append(DateSpan(match[0], *match.span(), values, True, (day.month, day.day)))
    return found


def parse_date(text: str, today: date | None = None) -> date | None:
    """Returns the likeliest value of the text's date, or None unless it has exactly one."""
    found = find_dates(text, today)
    return found[0].value if len(found) == 1 else None


def _stated(match: re.Match[str]) -> dict[str, date]:
    """Returns the readings of a date that includes its year, keyed by the order of its fields."""
    if match["full"]:
        phrase = re.sub("['’]", "20", re.sub(_UNTIL, "", match["full"]))
        return {"named": day} if (day := _read(phrase)) else {}
    if not (figures := re.findall(r"\d+", match["year_first"] or match["year_last"] or "")):
        return {}
    orders = (
        ["%Y %m %d"] if match["year_first"] else ["%d %m", "%m %d"] if match["b"] else ["%d %m"]
    )
    year = "" if match["year_first"] else " %Y" if len(figures[2]) == 4 else " %y"
    readings = {}
    for order in orders:
        with suppress(ValueError):
            readings[order] = datetime.strptime(" ".join(figures), order + year).date()
    return readings


def _counted(phrase: str, today: date) -> tuple[date, ...]:
    phrase = re.sub(r"^(?:the|this) ", "", phrase).replace("tonight", "today")
    day = _read(phrase.removeprefix("next ").removeprefix("last "), today, "last" not in phrase)
    if day is None:
        return ()
    # People differ on whether "next Friday" is the one in this week.
    is_this_week = day.isocalendar()[:2] == today.isocalendar()[:2]
    return (day, day + timedelta(7)) if phrase.startswith("next") and is_this_week else (day,)


def _nearest(day: date, today: date) -> tuple[date, ...]:
    """Puts a day in today's year, or in the next or last one if New Year lies just between."""
    shift = (today.month - day.month > 8) - (day.month - today.month > 9)
    with suppress(ValueError):  # 29 February
        return (day.replace(year=today.year + shift),)
    return ()


@lru_cache(maxsize=4096)
def _read(phrase: str, today: date | None = None, ahead: bool = True) -> date | None:
    """Parses an absolute date or, given `today`, a relative one."""
    from dateparser.date import DateDataParser  # slow to import

    parser = DateDataParser(
        languages=["en"] if today else _LANGUAGES,
        settings={
            "RELATIVE_BASE": datetime.combine(today or _LEAP_YEAR, time()),
            "PREFER_DATES_FROM": ("future" if ahead else "past") if today else "current_period",
            "PARSERS": ["relative-time", "absolute-time"] if today else ["absolute-time"],
            "STRICT_PARSING": today is None,
        },
    )
    moment = parser.get_date_data(alpha2digit(phrase, "en", 0)).date_obj
    return moment.date() if moment else None
