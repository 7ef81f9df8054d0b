"""Shortens a long log to a few lines, and saves the whole of it in a file."""

from __future__ import annotations

import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from orchestra_agents.coding.activity import is_log, read_log
from orchestra_agents.coding.activity.cleaning import clean, lines_like
from orchestra_agents.coding.activity.report import MAX_FAILURES
from orchestra_agents.coding.activity.runners import find_runner
from orchestra_agents.coding.activity.shell import Command, is_active, is_inspection, split_commands
from orchestra_agents.coding.activity.signs import PASSING, PROGRAM_MESSAGE

LAST_LINES, LINE_CHARACTERS = 12, 200
KEPT_SECONDS = 7 * 24 * 3600
_PREFIX = "orchestra-output-"
_SAVED = re.compile(rf"{_PREFIX}|/tool-(?:results|output)/")
_MEASURES = re.compile(r"(?i)bench|cov|duration|profil|perf|\btime\b")
_NUMBER = re.compile(
    r"(?<![^\s|│\[(=])\d[\d,]*(\.\d+)?( ?(?:%|[nµμum]?s\b|[kKMG]i?B\b))?(?![\w.:])"
)
_ROUTINE = rf"{PASSING}|.*\[ *\d+%\]$|\[ *\d+(?:%|/\d+)\] |ok\s+\S+\s+\S+$"
"""Matches lines whose numbers only show progress, or how long a passing test took."""


def triaged(output: str, command: str, exit_code: int | None) -> str | None:
    """Returns a shortened log, or None if the log should stay whole.

    Every error and every row of figures is kept. The log stays whole if the agent wants the text
    itself, if the log does not show how it ended, or if the result would not be much shorter.
    """
    commands = split_commands(command)
    # A viewer after a pipe only filters the log. Any other shows what the agent asked to see.
    viewers = [c for c in commands if is_inspection(c) and not c.is_piped and c.program != "echo"]
    checks = [find_runner(c.line) is not None for c in commands if is_active(c) and not c.is_piped]
    if not all(map(_prints_a_log, viewers)) or (len(checks) > 1 and not all(checks)):
        return None
    is_check = any(checks)
    if not (is_check or is_log(output)):
        return None
    report = read_log(output, command, exit_code if is_check or exit_code else None)
    if report.status == "unknown" or not (is_check or report.kind or exit_code):
        return None
    if max(len(report.failures), len(report.logged)) >= MAX_FAILURES:
        return None
    lines = [line for line in clean(output).split("\n") if line.strip()]
    # No pattern knows every way in which a program says that it failed.
    told = "\n".join(map(str, [*report.failures, *report.logged]))
    messages = (
        line for line in lines[:-LAST_LINES] if lines_like(PROGRAM_MESSAGE).match(f"\n{line}")
    )
    sections = {
        "error": [str(failure) for failure in report.logged],
        "program": [line for line in dict.fromkeys(messages) if line not in told],
        "measured": _figures(lines[:-LAST_LINES], bool(_MEASURES.search(command))),
        "last": [
            line if _NUMBER.search(line) else line[:LINE_CHARACTERS] for line in lines[-LAST_LINES:]
        ],
    }
    parts = ("\n".join([f"Its {name} lines:", *part]) for name, part in sections.items() if part)
    short = "\n\n".join([report.summary(len(output)), *parts])
    return short if 2 * len(short) < len(output) else None


def _figures(lines: list[str], were_asked_for: bool) -> list[str]:
    """Returns the rows of figures, each with the line above, which may be its name or heading."""
    kept: dict[int, str] = {}
    for index, line in enumerate(lines):
        numbers = _NUMBER.findall(line)
        is_row = len(numbers) > 1 or any(map(any, numbers)) or (numbers and were_asked_for)
        if is_row and not lines_like(_ROUTINE).match(f"\n{line}"):
            start = max(0, index - (2 if re.fullmatch(r"\W+", lines[index - 1]) else 1))
            kept |= {at: lines[at] for at in range(start, index + 1)}
    return [*kept.values()]


def _prints_a_log(command: Command) -> bool:
    """Whether a command prints a log file.

    A log that this hook saved does not count, because the agent has already seen it shortened.
    """
    return command.program == "cat" and all(
        path.endswith((".log", ".out", ".txt")) and not _SAVED.search(path)
        for path in command.operands
    )


def save(output: str, folder: Path | None) -> str:
    """Saves output in a file that only this user can read, and returns its path.

    It also deletes the expired files that this hook saved in the same folder.
    """
    folder = folder or Path(tempfile.gettempdir())
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.glob(f"{_PREFIX}*.log"):
        with suppress(OSError):  # another user's, or gone already
            if time.time() - old.stat().st_mtime > KEPT_SECONDS:
                old.unlink()
    with tempfile.NamedTemporaryFile(
        dir=folder, prefix=_PREFIX, suffix=".log", delete=False
    ) as file:
        file.write(output.encode(errors="replace"))
    return file.name
