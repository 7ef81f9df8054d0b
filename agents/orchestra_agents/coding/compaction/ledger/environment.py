"""Records facts about the machine, which stay true long after the step that showed them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from orchestra_agents.coding.activity import Event
from orchestra_agents.coding.compaction.header.entries import Fact
from orchestra_agents.coding.compaction.ledger.commands import last_lines

_MAX_FACTS = 12
_PROBE = re.compile(
    r"(?:which|command -v|type) \w|.* (?:--version|-V|-version)$|\w+ version$|uname\b"
    r"|(?:pip3?|conda|npm) (?:env )?(?:list|ls|show|freeze)\b|python\S* -c .{0,150}version"
)
_SET_UP = re.compile(
    r"(?:pip3?|uv|conda|mamba|npm|pnpm|yarn|apt|apt-get|brew|gem|cargo|go|poetry|bundle) (?:\S+ )?"
    r"(?:install|add|sync|ci|activate|get)\b|venv\b|virtualenv\b|source |.*setup\.py |git clone"
)
_BANNER = re.compile(r"^platform \w+ -- (Python \S+ pytest-[\w.]+)(?:.*( -- \S+))?", re.M)
_MISSING = re.compile(
    r"command not found|: not found|No module named|not installed|cannot find (?:module|package)"
    r"|permission denied|connection refused|could not resolve|unrecognized arguments"
    r"|no such (?:option|command)",
    re.I,
)
"""Matches errors that are about the machine and not about the work."""


def record_environment(earlier: Sequence[Fact], events: Sequence[Event]) -> list[Fact]:
    """Returns the most recent distinct facts, each with the latest step that showed it."""
    facts = sorted([*earlier, *(f for e in events for f in _facts(e))], key=lambda f: f.step)
    latest = {fact.text[:60]: fact for fact in facts}
    return sorted(latest.values(), key=lambda fact: fact.step)[-_MAX_FACTS:]


def _facts(event: Event) -> Iterator[Fact]:
    lines = [command.line for command in event.commands]
    if not lines or event.outcome not in ("ok", "failed"):
        return
    if banner := _BANNER.search(event.output[:2000]):
        yield Fact(event.step, "pytest", banner[1] + (banner[2] or ""))
    set_up = next(filter(_SET_UP.match, lines), None)
    error = event.error if event.kind != "search" or "not found" in event.output[:300] else ""
    if error and (_MISSING.search(error) or (set_up and not event.reports)):
        yield Fact(event.step, event.subject, error)
    elif not (error or event.reports) and (set_up or any(map(_PROBE.match, lines))):
        is_done = bool(set_up) and event.outcome == "ok"
        installed = re.search(r"^Successfully installed .*", event.output, re.M)
        said = installed[0] if installed else "" if is_done else last_lines(event.output)
        if said:
            yield Fact(event.step, event.subject, said)
