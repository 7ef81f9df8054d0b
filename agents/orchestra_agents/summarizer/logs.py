"""Outlines a log: a build or test report, or else each kind of line once, ranked by severity."""

from __future__ import annotations

import re
from collections.abc import Iterator

from orchestra_agents.coding.activity import read_log
from orchestra_agents.coding.activity.cleaning import clean
from orchestra_agents.summarizer.alike import alike_lines
from orchestra_agents.summarizer.outline import LINE_CHARACTERS, OutlineLine, clip

_ENTRY = re.compile(
    r"(?=.{0,60}\d\d:\d\d:\d\d).{0,80}\b(?:DEBUG|INFO|WARN(?:ING)?|ERROR|level=\w+|\w\[\d+\]:)"
)
_SEVERITIES = [
    (8, re.compile(r"\b(?:FATAL|CRITICAL|FAIL(?:ED)?|(?i:panic(?:ked)?|fatal))\b")),
    (7, re.compile(r"\bERROR\b|(?:Error|Exception): |\berror\b\S{0,12}:|level\W{1,4}error")),
    (4, re.compile(r"(?i)(?<![\w/-])(?:error|fail(?:ed|ure)|cannot|could not|denied|refused)\b")),
    (3, re.compile(r"(?i)\bwarn(?:ing)?\b|timed out|killed")),
]


def is_service_log(text: str) -> bool:
    """Whether most lines have a time and a level. Such a log neither passes nor fails."""
    lines = text[:20_000].splitlines()
    return 2 * sum(bool(_ENTRY.match(line)) for line in lines) > len(lines) > 1


def log_outline(text: str, max_words: int) -> Iterator[OutlineLine]:
    report = read_log(text)
    has_verdict = report.status != "unknown" and not is_service_log(text)
    is_run = report.kind is not None or report.tests is not None or has_verdict
    if is_run:
        yield from (OutlineLine(line, 10) for line in report.summary(max_words).split("\n"))
    for line in ranked_lines(text):
        yield OutlineLine(line.text, line.weight - 10) if is_run else line


def ranked_lines(text: str) -> Iterator[OutlineLine]:
    """Yields one line for each group of similar lines, with its count, weighted by severity."""
    groups = alike_lines(clean(text).split("\n"))
    for place, group in enumerate(groups, 1):
        severity = next((weight for weight, cue in _SEVERITIES if cue.search(group.first)), 1)
        others = f" (+{group.count - 1} alike)" if group.count > 1 else ""
        yield OutlineLine(
            clip(group.first, LINE_CHARACTERS - len(others) - 1) + others,
            max(severity, group.severity) + place / len(groups),
        )
