"""A long log in a few lines, and the file that keeps the rest."""

from __future__ import annotations

import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from orchestra_agents.coding.activity import is_log, read_log
from orchestra_agents.coding.activity.checks import is_inspection
from orchestra_agents.coding.activity.cleaning import clean
from orchestra_agents.coding.activity.runners import find_runner
from orchestra_agents.coding.activity.shell import Command, split_commands

SUMMARY_WORDS, LAST_LINES, LINE_CHARACTERS = 250, 12, 200
KEPT_SECONDS = 7 * 24 * 3600
_PREFIX = "orchestra-output-"
_SAVED = re.compile(rf"{_PREFIX}|/tool-(?:results|output)/")


def triaged(output: str, command: str, exit_code: int | None) -> str | None:
    """None where the agent wants the text itself, or the log does not show how it ended."""
    commands = split_commands(command)
    # A viewer after a pipe only filters the log. Any other shows what the agent asked to see.
    viewers = [c for c in commands if is_inspection(c) and not c.is_piped and c.program != "echo"]
    if not all(map(_prints_a_log, viewers)):
        return None
    is_check = any(find_runner(c.line) for c in commands)
    if not (is_check or is_log(output)):
        return None
    report = read_log(output, command, exit_code if is_check or exit_code else None)
    if report.status == "unknown" or not (is_check or report.kind or exit_code):
        return None
    lines = [line for line in clean(output[-20_000:]).split("\n") if line.strip()]
    last = "\n".join(line[:LINE_CHARACTERS] for line in lines[-LAST_LINES:])
    short = f"{report.summary(SUMMARY_WORDS)}\n\nIts last lines:\n{last}"
    return short if 2 * len(short) < len(output) else None


def _prints_a_log(command: Command) -> bool:
    """But not one that was saved in place of its text: the agent has seen that triage."""
    return command.program == "cat" and all(
        path.endswith((".log", ".out", ".txt")) and not _SAVED.search(path)
        for path in command.operands
    )


def save(output: str, folder: Path | None) -> str:
    """In a file that only this user can read. Older files of ours in that folder are removed."""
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
