"""Codex CLI rollouts."""

from __future__ import annotations

import re
from typing import Any

from orchestra_agents.coding.transcripts.dialects.base import content_texts
from orchestra_agents.coding.transcripts.logs.building import RESUMED
from orchestra_agents.coding.transcripts.paths import Message

_CONTEXT = re.compile(r"\s*(<([\w-]+)[^>]*>.*</\2>\s*|# AGENTS\.md instructions.*)", re.S)
"""Matches the context that Codex itself adds in user-role messages."""


def read(records: list[Message], warnings: list[str]) -> dict[str, Any] | None:
    if any("record_type" in record for record in records):  # older logs have no `payload` wrapper
        return {"input": [record for record in records if "type" in record]}
    if not any(record.get("type") in ("session_meta", "response_item") for record in records):
        return None
    instructions = None
    items: list[Message] = []
    records = _live(records)
    for record in records:
        kind = record.get("type")
        if kind == "session_meta" and record["payload"].get("base_instructions"):
            instructions = record["payload"]["base_instructions"]["text"]
        elif kind == "response_item":
            items.append(record["payload"])
        elif kind == "compacted":
            items = _replacement(record["payload"], items)
    if any(record.get("type") == "compacted" for record in records):
        warnings.append(RESUMED)
    return {"instructions": instructions, "input": items}


def _live(records: list[Message]) -> list[Message]:
    """Drops the turns that the user rolled back, along with any compaction inside them."""
    events = [record["payload"] for record in records if record.get("type") == "event_msg"]
    typed = {event.get("message") for event in events if event.get("type") == "user_message"}
    live: list[Message] = []
    starts: list[int] = []
    for record in records:
        payload = record.get("payload") or {}
        if record.get("type") == "event_msg" and payload.get("type") == "thread_rolled_back":
            for _ in range(min(payload["num_turns"], len(starts))):
                del live[starts.pop() :]
        elif record.get("type") == "response_item" and payload.get("role") == "user":
            texts = [text.value for text in content_texts(payload["content"], "said", ())]
            if not texts or any(text in typed or not _CONTEXT.fullmatch(text) for text in texts):
                starts.append(len(live))
        live.append(record)
    return live


def _replacement(payload: Message, items: list[Message]) -> list[Message]:
    if payload.get("replacement_history"):
        return list(payload["replacement_history"])
    typed = [item for item in items if item.get("role") in ("system", "developer", "user")]
    return [*typed, {"role": "user", "content": payload["message"]}]
