"""Reads OpenHands logs: the older list of actions and observations, and the SDK's events."""

from __future__ import annotations

from typing import Any

from orchestra_agents.coding.transcripts.convert import chat_call
from orchestra_agents.coding.transcripts.dialects.base import plain_text
from orchestra_agents.coding.transcripts.logs.building import RESUMED, assistant, harness, result
from orchestra_agents.coding.transcripts.paths import Message


def read_run(run: Message, warnings: list[str]) -> dict[str, Any] | None:
    events = run.get("history", run.get("events"))
    is_list = isinstance(events, list) and all(isinstance(event, dict) for event in events)
    return read_events(events, warnings) if is_list else None  # type: ignore[arg-type]


def read_events(events: list[Message], warnings: list[str]) -> dict[str, Any] | None:
    if any(str(event.get("kind")).endswith("Event") for event in events):
        return {"messages": _sdk_messages(_after_compaction(events, warnings))}
    if any("source" in event and "action" in event and "args" in event for event in events):
        return {"messages": _older_messages(_after_compaction(events, warnings))}
    return None


def _after_compaction(events: list[Message], warnings: list[str]) -> list[Message]:
    """Returns the events still in the model's context, with the latest summary for the rest."""
    kept: list[Message] = []
    for event in events:
        if event.get("kind") != "Condensation" and event.get("action") != "condensation":
            kept.append(event)
            continue
        facts = event.get("args", event)
        start, end = facts.get("forgotten_events_start_id"), facts.get("forgotten_events_end_id")
        forgotten = set(facts.get("forgotten_event_ids") or (range(start, end + 1) if end else ()))
        kept = [e for e in kept if "id" in e and e["id"] not in forgotten]
        if facts.get("summary"):
            kept.insert(facts.get("summary_offset") or 0, {"condensed": facts["summary"]})
        if RESUMED not in warnings:
            warnings.append(RESUMED)
    return kept


def _sdk_messages(events: list[Message]) -> list[Message]:
    messages: list[Message] = []
    responses: dict[str, Message] = {}
    for event in events:
        kind = event.get("kind")
        if "condensed" in event:
            messages.append({"role": "user", "content": event["condensed"]})
        elif kind == "SystemPromptEvent":
            messages.append({"role": "system", "content": event["system_prompt"]["text"]})
        elif kind == "MessageEvent":
            said = event["llm_message"]
            messages.append({"role": said["role"], "content": plain_text(said["content"])})
        elif kind == "ActionEvent":
            function = event["tool_call"].get("function", event["tool_call"])
            call = chat_call(event["tool_call_id"], function["name"], function["arguments"])
            _add_call(messages, responses, event["llm_response_id"], event.get("thought"), call)
        elif kind == "ObservationEvent":
            seen = event["observation"]
            content = seen.get("content") or seen.get("output")
            messages.append(result(event["tool_call_id"], content, bool(seen.get("is_error"))))
        elif kind == "AgentErrorEvent":
            messages.append(result(event["tool_call_id"], event["error"], is_error=True))
        elif kind == "UserRejectObservation":
            reason = f"Action rejected: {event.get('rejection_reason', '')}"
            messages.append(result(event["tool_call_id"], reason))
    return messages


def _older_messages(events: list[Message]) -> list[Message]:
    messages: list[Message] = []
    responses: dict[str, Message] = {}
    call_ids: dict[Any, str] = {}
    for event in events:
        action, metadata = event.get("action"), event.get("tool_call_metadata")
        if "condensed" in event:
            messages.append({"role": "user", "content": event["condensed"]})
        elif action in ("system", "message"):
            speaker = "user" if event["source"] == "user" else "assistant"
            role = "system" if action == "system" else speaker
            messages.append({"role": role, "content": event["args"]["content"]})
        elif action and metadata:
            response = metadata["model_response"]
            said = response["choices"][0]["message"]
            call_ids[event["id"]] = call_id = metadata["tool_call_id"]
            function = {c["id"]: c["function"] for c in said["tool_calls"]}[call_id]
            call = chat_call(call_id, function["name"], function["arguments"])
            _add_call(messages, responses, response["id"], said.get("content"), call)
        elif action and event["source"] == "agent":
            call_ids[event["id"]] = call_id = f"event_{event['id']}"
            arguments = dict(event["args"])
            thought = arguments.pop("thought", None)
            messages.append(assistant(thought, [chat_call(call_id, action, arguments)]))
        elif event.get("observation") and event.get("cause") in call_ids:
            suffix = (event.get("extras", {}).get("metadata") or {}).get("suffix", "")
            is_error = event["observation"] == "error"
            messages.append(result(call_ids[event["cause"]], event["content"] + suffix, is_error))
        elif event.get("observation") == "error":
            messages.append(harness(event["content"]))
    return messages


def _add_call(
    messages: list[Message], responses: dict[str, Message], key: str, said: Any, call: Message
) -> None:
    if key in responses:
        responses[key]["tool_calls"].append(call)
    else:
        responses[key] = assistant(said, [call])
        messages.append(responses[key])
