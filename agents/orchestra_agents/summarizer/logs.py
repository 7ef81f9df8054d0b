"""Tells logs from prose and dialogue, and ranks a log's lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from orchestra_agents.summarizer.types import Kind
from orchestra_agents.validator.passages import SPEAKER, Unit
from orchestra_agents.validator.words import FUNCTION_WORDS, Span, count_words, terms

LINE_CHARACTERS = 300
SAMPLE_CHARACTERS = 20_000

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_RULE = re.compile(r"^[=_*!#~ -]{3,}|[=_*!#~ -]{3,}$|\[ *\d+%\]$")
_STAMP = re.compile(
    r"^\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|\w{3} +\d\d? )?\d\d:\d\d:\d\d[\d.,:+Z-]*\]? +"
)
_LOG_LINE = re.compile(
    r"\d\d:\d\d:\d\d|\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|ERR!|FATAL|PASS(?:ED)?|FAIL(?:ED)?)\b"
    r"|^\s*(?:File \"|at \S+[ (]|Traceback|[=_-]{3}|E {2}|[$>✓✕] |ok |(?:error|warning)\b\S*:)"
    r"|\.\w+:\d+|\w(?:Error|Exception)\b|\d (?:passed|failed)|\.\.\. ok|^\s*\{\""
)
_WEIGHTS = [
    (
        10.0,
        r"\b\d+ (?:passed|failed|passing|failing|errors?)\b|^Ran \d+ test|^(?:OK|FAILED)(?: \(|$)",
    ),
    (9.0, r"BUILD (?:SUCCESS|FAIL)|exit(?:ed with)? (?:code|status)|test result:|Tests run: \d"),
    (8.0, r"\b(?:FATAL|CRITICAL|FAIL(?:ED)?)\b|\b(?i:fatal|panic(?:ked)?|segmentation fault)\b|●"),
    (7.0, r"\b(?:ERROR|ERR!)|(?:Error|Exception): |\berror\b\S{0,12}:|^E {2}|level\W{1,4}error"),
    (4.0, r"(?i)\b(?:error|fail(?:ed|ure)|cannot|could not|denied|refused|killed|timed out)\b"),
    (3.0, r"(?i)\bwarn(?:ing)?\b|\.\w+:\d+: "),
    (2.0, r"(?i)\b(?:finished|completed?|succe(?:ss|eded)|stopped|done)"),
]
_SEVERITIES = [(weight, re.compile(pattern)) for weight, pattern in _WEIGHTS]


def detect_kind(text: str) -> Kind:
    lines = [line for line in text[:SAMPLE_CHARACTERS].splitlines() if line.strip()]
    logged = sum(bool(_LOG_LINE.search(_ESCAPE.sub("", line[:LINE_CHARACTERS]))) for line in lines)
    tokens = text[:SAMPLE_CHARACTERS].lower().split()
    is_wordy = sum(token in FUNCTION_WORDS for token in tokens) > 0.25 * len(tokens)
    if len(lines) > 1 and logged > (0.6 if is_wordy else 0.1) * len(lines):
        return "log"
    speakers = Counter(label[1] for line in lines if (label := SPEAKER.match(line)))
    if speakers.total() >= len(lines) / 2 and speakers.total() > len(speakers) > 0:
        return "dialogue"
    stops = sum(bool(re.search(r"[.!?。,:]\W*$", line[-8:])) for line in lines)
    is_listing = len(lines) > 10 and stops < len(lines) / 5 and len(tokens) < 8 * len(lines)
    return "log" if is_listing and not is_wordy else "prose"


def log_lines(text: str) -> Iterator[Unit]:
    """Each line once, without its colours, rules and time. Lines that differ in figures alone
    are one line, unless they report a failure."""
    seen: set[str] = set()
    repeats: Counter[str] = Counter()
    for match in re.finditer(r"[^\r\n]+", text):
        line = _ESCAPE.sub("", match[0][: 4 * LINE_CHARACTERS]).strip()
        line = " ".join(_RULE.sub("", _STAMP.sub("", line)).split())
        if len(line) > LINE_CHARACTERS:
            line = line[:LINE_CHARACTERS].rsplit(" ", 1)[0] + "…"
        shape = re.sub(r"\b[0-9a-f-]{8,}\b|\d+", "0", line)
        repeats[shape] += 1
        if line in seen or not re.search(r"\w", line):
            continue
        if repeats[shape] == 1 or (repeats[shape] <= 50 and severity(line) >= 8):
            seen.add(line)
            span = Span(match[0], *match.span())
            yield Unit(span, "", line, frozenset(terms(line)), count_words(line))


def severity(line: str) -> float:
    if re.search(r"\b(?:PASSED|SKIPPED)\b|\.\.\. ok$", line):
        return 0.5
    return next((weight for weight, pattern in _SEVERITIES if pattern.search(line)), 1.0)
