"""Reads and writes the items of the OpenAI Responses format."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from orchestra_agents.coding.transcripts.dialects.base import (
    CallSite,
    Dialect,
    Role,
    content_texts,
    encrypted_tokens,
    filled_result,
    require,
    unless_empty,
    without_blank_parts,
)
from orchestra_agents.coding.transcripts.paths import Message
from orchestra_agents.coding.transcripts.turns import TurnText
from orchestra_engine.errors import InputError

TEXT_CALLS = ("function_call", "custom_tool_call")
AGENT_MESSAGE = "agent_message"
"""The item type of a task, follow-up or report that one of Codex's agents sends to another."""
REPEATED_OUTPUT = "custom_tool_call_output"
"""The item type that may answer one call several times, as scripts in Codex's code mode do."""
_SYSTEM_ITEMS = ("additional_tools", "compaction", "compaction_summary", "compaction_trigger")
_ARGUMENT_KEYS = ("arguments", "input", "action", "operation")


class ResponsesDialect(Dialect):
    name = "responses"
    key = "input"
    system_key = "instructions"

    def split(self, message: Message, repairs: list[str]) -> list[Message]:
        kind = item_type(message)
        if kind == "message":
            if super().role(message) == "tool":
                raise InputError("has the role 'tool'. Give a function_call_output item")
            return unless_empty(without_blank_parts(message, "content", repairs), repairs)
        if kind in TEXT_CALLS:
            for key in ("call_id", "name", "arguments" if kind == "function_call" else "input"):
                require(message, key, str)
        elif kind.removesuffix("_output") in TEXT_CALLS:
            require(message, "call_id", str)
            return [filled_result(message, "output", repairs)]
        return [message]

    def role(self, piece: Message) -> Role:
        if item_type(piece) == "message":
            return super().role(piece)
        if item_type(piece) == AGENT_MESSAGE:
            return "user"
        if item_type(piece) in _SYSTEM_ITEMS or self.is_unknown(piece):
            return "system"
        return "tool" if is_output(piece) else "assistant"

    def texts(self, piece: Message) -> Iterator[TurnText]:
        if item_type(piece) in ("message", AGENT_MESSAGE):
            yield from content_texts(piece.get("content"), "said", ("content",))
        elif item_type(piece) == "reasoning":
            yield from content_texts(piece.get("summary"), "thinking", ("summary",))
            yield from content_texts(piece.get("content"), "thinking", ("content",))
        elif is_output(piece):
            output = piece.get("output")
            yield from content_texts(output, "result", ("output",))
            for index, part in enumerate(output if isinstance(output, list) else ()):
                for key in ("stdout", "stderr"):  # the hosted shell tool
                    if isinstance(part, dict) and part.get(key):
                        yield from content_texts(part[key], "result", ("output", index, key))

    def calls(self, piece: Message) -> Iterator[CallSite]:
        if is_call(piece):
            key = next((key for key in _ARGUMENT_KEYS if key in piece), "arguments")
            name = str(piece.get("name") or piece["type"].removesuffix("_call"))
            yield CallSite(piece["call_id"], name, piece.get(key) or {}, (key,))

    def answered_id(self, piece: Message) -> str | None:
        return require(piece, "call_id", str)

    def result(self, call_id: str, text: str, caller: Message) -> Message:
        is_local_shell = caller["type"] == "local_shell_call"
        kind = "function_call" if is_local_shell else caller["type"]
        return {"type": f"{kind}_output", "call_id": call_id, "output": text}

    def with_text_prepended(self, pieces: Sequence[Message], text: str) -> list[Message]:
        return [{"role": "assistant", "content": text}, *pieces]

    def is_pinned(self, piece: Message) -> bool:
        return self.is_unknown(piece) or (
            item_type(piece) == "message" and super().is_pinned(piece)
        )

    def is_unknown(self, piece: Message) -> bool:
        kind = item_type(piece)
        known = ("message", "reasoning", "tool_search_output", "mcp_list_tools", AGENT_MESSAGE)
        return not (kind in (*known, *_SYSTEM_ITEMS) or kind.endswith("_call") or is_output(piece))

    def opaque_tokens(self, piece: Message) -> int:
        content = piece.get("content")
        holders = [piece, *(content if isinstance(content, list) else ())]
        sealed = [each.get("encrypted_content") for each in holders if isinstance(each, dict)]
        if self.is_unknown(piece) and not any(sealed):
            return len(json.dumps(piece, default=repr)) // 4
        return sum(map(encrypted_tokens, sealed))


def item_type(item: Message) -> str:
    return require(item, "type", str) if "type" in item or "role" not in item else "message"


def is_call(item: Message) -> bool:
    return item_type(item).endswith("_call") and isinstance(item.get("call_id"), str)


def is_output(item: Message) -> bool:
    return item_type(item).endswith("_output") and isinstance(item.get("call_id"), str)
