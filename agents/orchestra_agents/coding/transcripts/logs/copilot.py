"""Copilot CLI's `events.jsonl`."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

from orchestra_agents.coding.transcripts.convert import chat_call
from orchestra_agents.coding.transcripts.harness import SKILL_TAG
from orchestra_agents.coding.transcripts.logs.building import (
    RESUMED,
    assistant,
    harness,
    person,
    result,
)
from orchestra_agents.coding.transcripts.paths import Message

_IDENTIFYING_EVENTS = ("session.start", "user.message", "assistant.message")


def read(records: list[Message], warnings: list[str]) -> dict[str, Any] | None:
    if not any(
        record.get("type") in _IDENTIFYING_EVENTS and "data" in record for record in records
    ):
        return None
    system: dict[Any, Message] = {}
    messages: list[Message] = []
    user_requested_ids: set[str] = set()
    summarized = None
    for event in _live(records):
        data = event.get("data") or {}
        match event["type"]:
            case "system.message":  # written again on each turn
                system[data.get("name")] = {"role": "system", "content": data["content"]}
            case "user.message" if str(data.get("source")).startswith("skill"):
                skill = harness(data["content"], SKILL_TAG)
                is_known = bool(messages) and messages[-1]["content"] == skill["content"]
                messages += [] if is_known else [skill]
            case "user.message" if data.get("isAutopilotContinuation"):
                messages.append(harness(data["content"]))
            case "user.message":
                messages += person(data["content"])
            case "skill.invoked":
                messages.append(harness(data["content"], SKILL_TAG))
            case "system.notification":
                messages.append(harness(data["content"]))
            case "assistant.message" if data.get("content") or data.get("toolRequests"):
                calls = [
                    chat_call(call["toolCallId"], call["name"], call.get("arguments") or {})
                    for call in data.get("toolRequests") or ()
                ]
                messages.append(assistant(data.get("content"), calls, data.get("reasoningText")))
            case "tool.user_requested":
                user_requested_ids.add(data["toolCallId"])
            case "tool.execution_complete":
                output = (data.get("result") or {}).get("content")
                text = output or (data.get("error") or {}).get("message")
                answer = result(data["toolCallId"], text, data.get("success") is False)
                messages.append(
                    harness(text) if data["toolCallId"] in user_requested_ids else answer
                )
            case "session.compaction_start":  # the agent keeps working during the summary
                summarized = _whole_steps(messages)
            case "session.compaction_complete" if data.get("summaryContent"):
                later = [] if summarized is None else messages[summarized:]
                messages, summarized = [*person(data["summaryContent"]), *later], None
                warnings += [] if RESUMED in warnings else [RESUMED]
            case "session.context_cleared":
                messages, summarized = person(data.get("initialMessage") or ""), None
    return {"messages": [*system.values(), *messages]}


def _whole_steps(messages: list[Message]) -> int:
    """Counts the messages, leaving out the last step if one of its calls still awaits a result."""
    last = max((i for i, m in enumerate(messages) if m["role"] == "assistant"), default=0)
    calls = sum(len(message.get("tool_calls", ())) for message in messages[last:])
    return last if calls > sum(m["role"] == "tool" for m in messages[last:]) else len(messages)


def _live(records: list[Message]) -> list[Message]:
    """Returns the main agent's events, without those that were rewound."""
    events: list[Message] = []
    for event in records:
        data = event.get("data") or {}
        if event["type"] == "session.snapshot_rewind":
            events = _rewound(events, data["upToEventId"], set(data.get("eventIds") or ()))
        elif not (event.get("agentId") or data.get("parentToolCallId")):
            events.append(event)
    return events


def _rewound(events: list[Message], first: str, listed: set[str]) -> list[Message]:
    if listed:
        return [event for event in events if event.get("id") not in listed]
    return list(takewhile(lambda event: event.get("id") != first, events))
