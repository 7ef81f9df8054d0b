"""Reads the output of `opencode export`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from orchestra_agents.coding.transcripts.convert import chat_call
from orchestra_agents.coding.transcripts.logs.building import (
    RESUMED,
    assistant,
    harness,
    person,
    result,
    with_exit_code,
)
from orchestra_agents.coding.transcripts.paths import Message


def read(export: Message, warnings: list[str]) -> dict[str, Any] | None:
    entries = export.get("messages")
    if not isinstance(entries, list) or not any(
        isinstance(entry, dict) and "info" in entry and "parts" in entry for entry in entries
    ):
        return None
    if revert := (export.get("info") or {}).get("revert"):  # undone, and not yet overwritten
        entries = list(takewhile(lambda e: e["info"]["id"] != revert["messageID"], entries))
    messages: list[Message] = []
    for entry in _after_compaction(entries, warnings):
        if _is_summary(entry):
            messages.append({"role": "user", "content": _text(entry["parts"], "text")})
        elif entry["info"]["role"] == "user":
            messages += _user(entry["parts"])
        elif not entry["info"].get("summary"):
            messages += _steps(entry["parts"])
    return {"messages": messages}


def _is_summary(entry: Message) -> bool:
    info = entry["info"]
    return info.get("summary") is True and bool(info.get("finish")) and not info.get("error")


def _after_compaction(entries: list[Message], warnings: list[str]) -> list[Message]:
    """Returns the latest summary, the turns that its compaction kept, and all later entries."""
    at = max((i for i, entry in enumerate(entries) if _is_summary(entry)), default=None)
    if at is None:
        return entries
    warnings.append(RESUMED)
    position = {entry["info"]["id"]: index for index, entry in enumerate(entries)}
    asked = position.get(entries[at]["info"].get("parentID"), at)
    starts = [position.get(part.get("tail_start_id"), asked) for part in entries[asked]["parts"]]
    tail = [entry for entry in entries[min(starts, default=asked) : at] if not _is_summary(entry)]
    return [entries[at], *tail, *entries[at + 1 :]]


def _text(parts: list[Message], kind: str) -> str:
    return "\n".join(p["text"] for p in parts if p["type"] == kind and not p.get("ignored"))


def _user(parts: list[Message]) -> Iterator[Message]:
    typed = [_text([part for part in parts if not part.get("synthetic")], "text")]
    typed += [part["prompt"] for part in parts if part["type"] == "subtask"]
    images = [part["url"] for part in parts if str(part.get("mime")).startswith("image/")]
    yield from person("\n".join(filter(None, typed)), images)
    if added := _text([part for part in parts if part.get("synthetic")], "text"):
        yield harness(added)


def _steps(parts: list[Message]) -> Iterator[Message]:
    """Yields each response in an assistant entry, followed by its tool results.

    Older versions of opencode put all of a turn's responses in one entry.
    """
    steps: list[list[Message]] = [[]]
    for part in parts:
        if part["type"] == "step-start":
            steps.append([])
        steps[-1].append(part)
    for step in steps:
        tools = [part for part in step if part["type"] == "tool"]
        calls = [chat_call(t["callID"], t["tool"], t["state"].get("input") or {}) for t in tools]
        if calls or _text(step, "text").strip():
            yield assistant(_text(step, "text"), calls, _text(step, "reasoning"))
        for tool in tools:
            state = tool["state"]
            if state["status"] == "completed":
                code = (state.get("metadata") or {}).get("exit")
                yield result(tool["callID"], with_exit_code(state["output"], code))
            elif state["status"] == "error":
                yield result(tool["callID"], state["error"], is_error=True)
