"""Finds times of day, and lengths of time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import time, timedelta

from orchestra_agents.text.numbers import NUMBER_WORD, find_numbers, parse_number
from orchestra_agents.text.words import Span

_MERIDIEM = r"[ap]\.m\.|[ap]m\b|in\ the\ (?:morning|afternoon|evening)\b"
_CLOCK = re.compile(
    rf"""(?:(?<![\w:.+])(?<!\d\d:\d\d:\d\d-)|(?<=\dT))
    (?:(?P<offset>half|quarter|\d\d?|{NUMBER_WORD})\ (?P<side>past|to)\ (?<![\de]\ to\ ))?
    (?P<hour>\d\d?|noon|midday|midnight|{NUMBER_WORD})
    (?:(?P<mark>[:.])(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,]\d+)?)?)?
    (?P<oclock>\ o['’]clock)?
    (?:\ ?(?P<meridiem>{_MERIDIEM})|(?=Z\b)|(?![\w:]|\.\d))""",
    re.IGNORECASE | re.VERBOSE,
)
_RANGE = re.compile(r" ?[-–] ?| (?:to|until|and) ")
_NAMED_HOURS = {"noon": 12, "midday": 12, "midnight": 0}
_OFFSETS = {"half": 30, "quarter": 15}

_SECONDS = {"ms": 0.001, "millisecond": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60}
_SECONDS |= {"minute": 60, "h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_SECONDS |= {"week": 7 * 86400, "fortnight": 14 * 86400}
_UNIT = re.compile(r"[ -]?([A-Za-z]+)( and a half\b)?")
_UNCOUNTED = re.compile(
    r"\b(?:(?P<half>half an?|an? half)|(?P<quarter>(?:a )?quarter of an)|an?)"
    r"(?=[ -](?:minute|hour|day|week|fortnight)\b)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TimeSpan(Span):
    values: tuple[time, ...]
    """The readings, likeliest first: "half past two" has two."""

    @property
    def value(self) -> time:
        return self.values[0]


@dataclass(frozen=True)
class Duration(Span):
    value: timedelta


def find_times(text: str) -> list[TimeSpan]:
    """Finds the times of day in a text, in order.

    The start of a range takes its am or pm from the end, as in "2-3:30pm".
    """
    found: list[TimeSpan] = []
    for match in reversed([*_CLOCK.finditer(text)]):
        values = _clock_values(match)
        is_marked = match["meridiem"] or match["oclock"] or match["offset"] or match["mark"] == ":"
        is_marked = is_marked or match["hour"].lower() in _NAMED_HOURS
        end = found[-1] if found else None
        if end and _RANGE.fullmatch(text, match.end(), end.start) and len(end.values) == 1:
            earlier = [value for value in values if value < end.value]
            values, is_marked = (max(earlier),) if earlier else values, is_marked or bool(earlier)
        if values and is_marked:
            found.append(TimeSpan(match[0], *match.span(), values))
    return found[::-1]


def parse_time(text: str) -> time | None:
    """Returns the likeliest value of the text's time, or None unless it has exactly one."""
    found = find_times(text)
    return found[0].value if len(found) == 1 else None


def find_durations(text: str) -> list[Duration]:
    """Finds the durations in a text, in order. "1 hour and 30 minutes" is one duration.

    Months and years are skipped, since they have no fixed length.
    """
    found: list[Duration] = []
    last_unit = 0.0
    for start, end, count in sorted(_counts(text)):
        if found and start < found[-1].end:
            continue
        name = _UNIT.match(text, end)
        unit = name and (_SECONDS.get(word := name[1].lower()) or _SECONDS.get(word.rstrip("s")))
        if name and unit:
            count, end = count + (0.5 if name[2] else 0), name.end()
        elif found and found[-1].end == start and last_unit == 3600:  # 1h30
            unit = 60
        if not (unit and 0 <= count * unit < 1e12):
            continue
        length = timedelta(seconds=count * unit)
        if found and unit < last_unit and text[found[-1].end : start] in ("", " ", ", ", " and "):
            start, length = found[-1].start, length + found.pop().value
        found.append(Duration(text[start:end], start, end, length))
        last_unit = unit
    return found


def _counts(text: str) -> Iterator[tuple[int, int, float]]:
    for number in find_numbers(text):
        if number.value is not None and not number.unit:
            is_minutes = number.text[-1] == "m"  # read as the suffix for a million
            yield number.start, number.end - is_minutes, float(number.value)
    for match in _UNCOUNTED.finditer(text):
        yield *match.span(), 0.5 if match["half"] else 0.25 if match["quarter"] else 1


def _clock_values(match: re.Match[str]) -> tuple[time, ...]:
    written = match["hour"].lower()
    number = _NAMED_HOURS.get(written, parse_number(written))
    if number is None or number > 23 or written.endswith(("st", "nd", "rd", "th")):
        return ()
    hour, meridiem = int(number), (match["meridiem"] or "").lower()
    if hour > 12 or written in _NAMED_HOURS or (written[0] == "0" and not meridiem):
        hours = [hour]
    elif meridiem:
        hours = [hour % 12 + (0 if meridiem[0] == "a" or "morning" in meridiem else 12)]
    elif match["second"]:
        hours = [hour]
    else:  # working hours first
        hours = sorted([hour % 12, hour % 12 + 12], key=lambda hour: not 7 <= hour < 19)
    offset = (match["offset"] or "0").lower()
    shift = int(_OFFSETS.get(offset) or parse_number(offset) or 0)
    minutes = int(match["minute"] or 0) + (
        -shift if (match["side"] or "").lower() == "to" else shift
    )
    second = int(match["second"] or 0)
    return tuple(time(*divmod((60 * hour + minutes) % 1440, 60), second) for hour in hours)
