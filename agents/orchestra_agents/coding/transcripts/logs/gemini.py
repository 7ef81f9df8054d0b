"""Gemini CLI chats: one JSON object, or JSON Lines that build one up."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from orchestra_agents.coding.transcripts.convert import chat_call
from orchestra_agents.coding.transcripts.logs.building import assistant, harness, person, result
from orchestra_agents.coding.transcripts.paths import Message


def read(records: list[Message], warnings: list[str]) -> dict[str, Any] | None:
    if not any("projectHash" in record or record.get("type") == "gemini" for record in records):
        return None
    messages: list[Message] = []
    # A call and its result are stored in `toolCalls`, and may be repeated among the parts.
    answered: set[str] = set()
    for entry in _replayed(records):
        parts = _parts(entry.get("content"))
        if entry["type"] == "gemini":
            step = list(_step(entry, parts))
            answered = {message["tool_call_id"] for message in step[1:]}
            messages += step
        elif entry["type"] == "user":
            answers = _each(parts, "functionResponse")
            messages += [_result(answer) for answer in answers if _id(answer) not in answered]
            text, files = _text(parts), [] if answers else _each(parts, "inlineData")
            urls = [f"data:{file['mimeType']};base64,{file['data']}" for file in files]
            if text.startswith("<session_context>") and text.endswith("</session_context>"):
                messages.append(harness(text))
            else:
                messages += person(text, [url for url in urls if url.startswith("data:image/")])
    return {"messages": messages}


def _replayed(records: list[Message]) -> list[Message]:
    """Replays the log's writes, patches and rewinds, and returns the resulting messages.

    A message that is written again replaces the earlier one with its id, in the same position.
    """
    entries: dict[Any, Message] = {}
    for record in records:
        whole = record.get("$set", record).get("messages")
        if "$rewindTo" in record:
            kept = takewhile(record["$rewindTo"].__ne__, entries)
            entries = {key: entries[key] for key in kept} if record["$rewindTo"] in entries else {}
        elif "$patch" in record:
            _patch(entries, record["$patch"])
        elif whole is not None:
            entries = {entry.get("id", id(entry)): entry for entry in whole}
        elif "type" in record:
            entries[record.get("id", id(record))] = record
    return list(entries.values())


def _patch(entries: dict[Any, Message], patch: Message) -> None:
    for update in (patch, *patch.get("updates", ())):
        if entry := entries.get(update.get("id")):
            changed = {call["id"]: call for call in update.get("toolCalls", ())}
            calls = [call | changed.get(call["id"], {}) for call in entry.get("toolCalls", ())]
            entries[update["id"]] = entry | update | {"toolCalls": calls}
    for key in patch.get("removeIds", ()):
        entries.pop(key, None)
    for key in patch.get("orderIds", ()):
        if key in entries:
            entries[key] = entries.pop(key)


def _parts(content: Any) -> list[Message]:
    listed = content if isinstance(content, list) else [content] if content else []
    return [{"text": part} if isinstance(part, str) else part for part in listed]


def _each(parts: list[Message], key: str) -> list[Message]:
    return [part[key] for part in parts if key in part]


def _text(parts: list[Message]) -> str:
    return "\n".join(p["text"] for p in parts if p.get("text") and not p.get("thought")).strip()


def _id(call: Message) -> str:
    return str(call.get("id") or call["name"])


def _step(entry: Message, parts: list[Message]) -> Iterator[Message]:
    made = entry.get("toolCalls") or _each(parts, "functionCall")
    calls = [chat_call(_id(call), call["name"], call.get("args") or {}) for call in made]
    if not (calls or _text(parts)):
        return
    thoughts = (thought.get("description", "") for thought in entry.get("thoughts") or ())
    yield assistant(_text(parts), calls, "\n".join(thoughts))
    for call in made:
        given = _parts(call.get("result"))
        answers = _each(given, "functionResponse")
        if answers:  # the results of parallel calls may be stored with each of them
            own = next((answer for answer in answers if answer.get("id") == _id(call)), answers[0])
            yield _result(own | {"id": _id(call)}, _text(given))
        elif given or call.get("status") in ("success", "error", "cancelled"):
            yield result(_id(call), _text(given), call.get("status") in ("error", "cancelled"))


def _result(answer: Message, beside: str = "") -> Message:
    response = answer["response"]
    value = response.get("error", response.get("output", response))
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return result(_id(answer), f"{text}\n{beside}" if beside else text, "error" in response)
