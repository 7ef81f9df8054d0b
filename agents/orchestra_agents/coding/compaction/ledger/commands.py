"""Records the commands that ran, and their results."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestra_agents.coding.activity import Event
from orchestra_agents.coding.compaction.header.entries import CommandRun

_RETRIES = 4
"""A command counts as the retry of a failed one that is at most this many commands earlier."""
_SHORT_SCRIPT, _LAST_LINES = 200, 200
"""The longest script that is shown whole, and the length of an output's tail, in characters."""
_WARNING = re.compile(r"^\S+:\d+: \w*Warning: .*(?:\n  .*)?", re.M)
"""Matches a Python warning, which a client appends after the real output."""
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def record_commands(earlier: Sequence[CommandRun], events: Sequence[Event]) -> list[CommandRun]:
    runs: dict[tuple[str, bool, str], CommandRun] = {}
    for run in sorted([*earlier, *_command_runs(events)], key=lambda run: run.step):
        key = (run.command, run.has_failed, run.output if run.has_failed else "")
        if before := runs.pop(key, None):
            run = replace(run, times=before.times + 1, replaces=run.replaces or before.replaces)
        runs[key] = run
    return list(runs.values())


def _command_runs(events: Sequence[Event]) -> Iterator[CommandRun]:
    failed: list[tuple[int, Event, set[str]]] = []
    ran = [e for e in events if e.command and e.outcome in ("ok", "failed")]
    for index, event in enumerate(ran):
        error, command = event.error, command_line(event)
        words = set(re.findall(r"[\w.-]{2,}", event.subject))
        failed = [entry for entry in failed if index - entry[0] <= _RETRIES]
        if error and (event.kind != "search" or "not found" in error):
            failed.append((index, event, words))
            yield CommandRun(event.step, command, True, error)
        elif not error and event.kind in ("check", "command"):
            like = [e for _, e, other in failed if len(words & other) >= 0.6 * len(words | other)]
            like = [] if any(report.status != "passed" for report in event.reports) else like
            is_other = like and like[-1].subject != event.subject and "\n" not in event.command
            output = next((r.headline for r in event.reports if r.headline), "")
            output = output or last_lines(event.output)
            yield CommandRun(
                event.step,
                command,
                event.outcome == "failed",
                output,
                like[-1].step if is_other else None,
            )
            failed = [entry for entry in failed if entry[1] not in like]


def command_line(event: Event) -> str:
    """Formats an event's command on one line.

    A long script is shown by its first and last lines. If the last is very short, the agent's
    description of the script replaces it.
    """
    lines = [line.strip() for line in event.command.strip().replace("\\\n", " ").split("\n")]
    if len(lines) == 1:
        return " ".join(lines[0].split()) or event.subject
    if len(event.command) <= _SHORT_SCRIPT and "<<" not in event.command:
        return "; ".join(filter(None, lines))
    described = event.arguments.get("description")
    ending = lines[-1] if len(lines[-1]) > 8 else f"# {described}" if described else ""
    return f"{lines[0]} [...] {ending}".strip()


def last_lines(output: str) -> str:
    kept: list[str] = []
    text = _WARNING.sub("", _COLOUR.sub("", output[-20 * _LAST_LINES :]))
    for line in reversed(text.splitlines()):
        if re.search(r"\w", line):
            if kept and len(line) + sum(map(len, kept)) > _LAST_LINES:
                return " | ".join(["[...]", *kept])
            kept.insert(0, " ".join(line.split()))
    return " | ".join(kept)
