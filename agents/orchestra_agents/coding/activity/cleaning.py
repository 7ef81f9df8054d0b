"""Removes terminal and CI noise from a log, and reads it in windows of bounded size."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache

WINDOW = 1 << 20
OVERLAP = 1 << 15
"""Characters that neighbouring windows share, so that a failure's text is whole in one of them."""
MAX_LINE = 1000

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\(?[\w=>])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ERROR = re.compile(
    r"(?:^.{0,200}?:\d+\S* )?(?:(?i:error|fatal|panic)(?:\[\w+\])?: (?!\d+\b)|ERROR |FATAL |ERR! )"
)
_PREFIX = re.compile(
    r"\n(?:(?:[^\t\n]{1,80}\t[^\t\n]{1,80}\t)?"  # job and step, from `gh run view --log`
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?(?: |$)"
    r"|#\d+ \d+\.\d+(?: |$)"  # Docker's builder
    r"|[a-z][\w.-]{0,60}[-_]\d+ +\|(?: |$)"  # Docker Compose
    r"|[@a-z][\w/-]{0,60}:(?:build|test|lint|typecheck): "  # Turborepo
    r"|[│╷╵](?: |$))+",
    re.M,
)


@cache
def lines_like(pattern: str) -> re.Pattern[str]:
    """Compiles a pattern that matches at the start of a line.

    The match includes the preceding newline, which is much quicker to find than `^`.
    """
    return re.compile(rf"\n(?:{pattern})", re.M)


def windows(log: str | Iterable[str], ignored: re.Pattern[str]) -> Iterator[tuple[str, int]]:
    """Yields each cleaned window, and the offset in it at which the next one begins.

    Every line in a window is preceded by a newline.
    """
    held, size, text = [], 0, ""
    for piece in [log] if isinstance(log, str) else log:
        for start in range(0, len(piece), WINDOW):
            held.append(piece[start : start + WINDOW])
            size += len(held[-1])
            if size >= WINDOW:
                whole, newline, rest = "".join(held).rpartition("\n")
                held, size = [rest if len(rest) <= OVERLAP else rest[:MAX_LINE]], 0
                text += ignored.sub("", clean(whole)) if newline else ""
                if (end := text.rfind("\n", 0, max(0, len(text) - OVERLAP))) > 0:
                    yield text, end
                    text = text[end:]
    text += ignored.sub("", clean("".join(held)))
    yield text, len(text)


def clean(text: str) -> str:
    """Removes colours, overwritten progress bars, and the prefix that CI puts on each line."""
    return _PREFIX.sub("\n", as_shown(text))


def as_shown(text: str) -> str:
    """Returns the text as a terminal would show it, with a newline before every line.

    Unlike `clean`, this keeps timestamps.
    """
    lines = _ESCAPE.sub("", text).split("\n" if "\n" in text else "\r")
    shown = (_overwritten(line) if "\r" in line else line[:MAX_LINE].rstrip() for line in lines)
    return _CONTROL.sub("", "\n" + "\n".join(shown))


def _overwritten(line: str) -> str:
    """Returns a line's final text, preceded by any errors that a progress bar overwrote."""
    *earlier, last = line.rstrip("\r").split("\r")
    errors = dict.fromkeys(
        part[found.start() :] for part in earlier if (found := _ERROR.search(part))
    )
    return "\n".join(part[:MAX_LINE].rstrip() for part in (*errors, last))
