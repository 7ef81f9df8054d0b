"""Groups a log's lines that differ only in their figures, and not in their outcome."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus

_FIGURE = re.compile(
    r"""(?P<measure>\d\d:\d\d(?::\d\d)?(?:[.,]\d+)?|\d+(?:[.-]\d+){2,}|\b[0-9a-f-]{8,}\b)
      | (?P<label>(?i:status|code|errno|signal|exit(?:ed)?|result|returned|\brc)[\s"':=(-]{0,4})?
        (?P<number>\d+(?:\.\d+)?)(?P<unit>[^\W\d]|%)?""",
    re.VERBOSE,
)
_STATUSES = {str(status.value) for status in HTTPStatus} | {
    "444",
    "499",
    *map(str, range(520, 531)),
}
_REQUEST = re.compile(r"\b(?:GET|POST|PUT|PATCH|DELETE|HEAD|OPTIONS|HTTP)\b")
_TALLY = re.compile(r"(?i)fail|err|drop|reject|lost|miss|timeout|pass|succe|\bok\b|ready|healthy")
FEW_VALUES = 8
"""A position in a line that holds at most this many distinct 3-digit numbers holds codes."""


@dataclass
class AlikeLines:
    first: str
    count: int = 0
    severity: int = 0
    """The severity of the line's codes: 7 for HTTP 5xx, and 4 for 4xx or another nonzero code."""


def alike_lines(lines: Iterable[str]) -> list[AlikeLines]:
    """Groups lines that differ only in numbers, not in outcome, in order of first appearance."""
    read = [
        (line, _FIGURE.sub(r"\g<label>0\g<unit>", line), [*_FIGURE.finditer(line)])
        for line in lines
        if re.search(r"\w", line)
    ]
    columns: dict[tuple[str, int], set[str]] = {}
    for _, template, figures in read:
        for at, figure in enumerate(figures):
            columns.setdefault((template, at), set()).add(figure["number"] or "")
    has_codes = {place: _are_codes(values) for place, values in columns.items()}
    groups: dict[tuple[str, ...], AlikeLines] = {}
    for line, template, figures in read:
        outcome = [_outcome(each, has_codes[template, at]) for at, each in enumerate(figures)]
        if (key := (template, *outcome)) not in groups:
            groups[key] = AlikeLines(line, severity=_severity(line, figures, outcome))
        groups[key].count += 1
    return [*groups.values()]


def _are_codes(values: set[str]) -> bool:
    return values <= _STATUSES or (len(values) <= FEW_VALUES and {*map(len, values)} == {3})


def _outcome(figure: re.Match[str], is_code: bool) -> str:
    """Returns the part of a number that tells outcomes apart.

    That is a code itself, "zero" for a zero count of failures or successes, and otherwise "".
    """
    if figure["measure"] or figure["unit"] or "." in figure["number"]:
        return ""
    if figure["label"] or is_code:
        return figure["number"]
    line, (start, end) = figure.string, figure.span()
    before, after = re.findall(r"\w+", line[:start][-40:]), re.findall(r"\w+", line[end:][:40])
    is_tally = any(map(_TALLY.search, before[-1:] + after[:1]))
    return "zero" if is_tally and not figure["number"].strip("0") else ""


def _severity(line: str, figures: list[re.Match[str]], outcome: list[str]) -> int:
    for figure, code in zip(figures, outcome, strict=True):
        if code in _STATUSES and (figure["label"] or _REQUEST.search(line, 0, figure.start())):
            return {"5": 7, "4": 4}.get(code[0], 0)
        if figure["label"] and code.strip("0"):
            return 4
    return 0
