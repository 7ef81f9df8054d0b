"""Session logs of the pi coding agent."""

from __future__ import annotations

from typing import Any

from orchestra_agents.coding.transcripts.convert import chat_call
from orchestra_agents.coding.transcripts.dialects.base import plain_text
from orchestra_agents.coding.transcripts.logs.building import (
    RESUMED,
    ancestry,
    assistant,
    harness,
    result,
)
from orchestra_agents.coding.transcripts.paths import Message


def read(records: list[Message], warnings: list[str]) -> dict[str, Any] | None:
    if not any(r.get("type") == "message" and isinstance(r.get("message"), dict) for r in records):
        return None
    entries = records
    if "parentId" in records[-1]:  # newer logs are trees
        entries = ancestry(records[-1], {r["id"]: r for r in records if "id" in r}, "parentId")
    messages: list[Message] = []
    compaction = next((e for e in reversed(entries) if e.get("type") == "compaction"), None)
    if compaction is not None:
        warnings.append(RESUMED)
        messages.append({"role": "user", "content": compaction["summary"]})
        if "firstKeptEntryIndex" in compaction:
            entries = entries[compaction["firstKeptEntryIndex"] :]
        else:
            first = (compaction.get("firstKeptEntryId"), compaction["id"])
            entries = entries[next(i for i, e in enumerate(entries) if e.get("id") in first) :]
    messages += [_message(entry["message"]) for entry in entries if entry.get("type") == "message"]
    return {"messages": messages}


def _message(message: Message) -> Message:
    match message["role"]:
        case "user":
            return {"role": "user", "content": plain_text(message["content"])}
        case "assistant":
            calls = [
                chat_call(block["id"], block["name"], block["arguments"])
                for block in message["content"]
                if block["type"] == "toolCall"
            ]
            thoughts = (block.get("thinking") or "" for block in message["content"])
            return assistant(message["content"], calls, "\n".join(filter(None, thoughts)))
        case "toolResult":
            return result(message["toolCallId"], message["content"], bool(message.get("isError")))
        case "bashExecution":
            return harness(f"$ {message['command']}\n{message['output']}")
    return harness(message.get("content") or message.get("summary"))
