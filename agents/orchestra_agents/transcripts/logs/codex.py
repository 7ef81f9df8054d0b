"""Codex CLI rollouts."""

from __future__ import annotations

from typing import Any

from orchestra_agents.transcripts.logs.building import RESUMED
from orchestra_engine.request import Message


def read(records: list[Message], warnings: list[str]) -> dict[str, Any] | None:
    if any("record_type" in record for record in records):  # before the envelope came in
        return {"input": [record for record in records if "type" in record]}
    if not any(record.get("type") in ("session_meta", "response_item") for record in records):
        return None
    instructions = None
    items: list[Message] = []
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


def _replacement(payload: Message, items: list[Message]) -> list[Message]:
    if payload.get("replacement_history"):
        return list(payload["replacement_history"])
    typed = [item for item in items if item.get("role") in ("system", "developer", "user")]
    return [*typed, {"role": "user", "content": payload["message"]}]
