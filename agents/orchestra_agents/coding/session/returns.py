"""Detects a step in which the agent only went back for text that a compaction had dropped."""

from __future__ import annotations

import re
from collections.abc import Sequence

from orchestra_agents.coding.activity import Event, read_events
from orchestra_agents.coding.compaction.archive import RECALL_TOOL
from orchestra_agents.coding.compaction.score.utility import LINE_CHARACTERS
from orchestra_agents.coding.session.plan import RequestPlan
from orchestra_agents.coding.session.request import is_from_model
from orchestra_agents.coding.transcripts import load_transcript
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message

_SAMPLE = 10
"""How many lines of a result are looked for in the history."""
_SEEN_BEFORE, _STILL_SHOWN = 0.8, 0.5
"""The thresholds for counting a result as a re-read.

At least `_SEEN_BEFORE` of its lines must be in the messages that the compaction replaced, and at
most `_STILL_SHOWN` may still be visible.
"""
_PLACE = re.compile(r"\s*(?:[^\s:]{1,200}[:-])?\d{1,7}[→\t:|-]")


def is_return(plan: RequestPlan) -> bool:
    """Whether each call of the latest step was a recall or a re-read."""
    made, request = plan.checkpoint, plan.request
    start = request.stem
    while start and is_from_model(request.messages[start - 1]):
        start -= 1
    if made is None or start < (made.through or made.stop):
        return False
    try:
        latest = load_transcript(request.document(request.messages[start:]), reads_logs=False)
    except InputError:
        return False
    events = read_events(latest.turns)
    earlier = plan.view[: start - len(request.messages)]
    return bool(events) and all(
        event.tool == RECALL_TOOL["function"]["name"]
        or bool(made.folder and made.folder in f"{event.call.source}{event.command}")
        or _is_reread(event, request.messages[made.start : made.stop], earlier)
        for event in events
    )


def _is_reread(event: Event, dropped: Sequence[Message], shown: Sequence[Message]) -> bool:
    if event.kind not in ("read", "search"):
        return False
    bodies = (_PLACE.sub("", line, 1).strip() for line in event.output[:200_000].split("\n"))
    lines = [body for body in bodies if len(body) >= LINE_CHARACTERS]
    sample = lines[:: len(lines) // _SAMPLE + 1]
    return (
        bool(sample)
        and _share(sample, dropped) >= _SEEN_BEFORE
        and _share(sample, shown) <= _STILL_SHOWN
    )


def _share(lines: Sequence[str], messages: Sequence[Message]) -> float:
    texts: list[str] = []
    waiting: list[object] = [*messages]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, dict):
            waiting += (value.get(key) for key in ("content", "output", "text"))
        elif isinstance(value, list):
            waiting += value
    text = "\n".join(texts)
    # Codex's code mode gives a command's output inside JSON.
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    found = (a in text or (a != b and b in text) for a, b in zip(lines, escaped, strict=True))
    return sum(found) / len(lines)
