"""Reads and writes the OpenAI Chat Completions format."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from orchestra_agents.coding.transcripts.dialects.base import (
    ROLES,
    CallSite,
    Dialect,
    Role,
    content_texts,
    filled_result,
    prepend_text,
    require,
    unless_empty,
    without_blank_parts,
)
from orchestra_agents.coding.transcripts.paths import Message
from orchestra_agents.coding.transcripts.turns import TurnText
from orchestra_engine.errors import InputError


class ChatDialect(Dialect):
    name = "chat"
    response_spans_messages = False

    def split(self, message: Message, repairs: list[str]) -> list[Message]:
        if self.is_unknown(message):
            is_bare = message.keys() <= {"role", "content"}
            return unless_empty(message, repairs) if is_bare else [message]
        role = self.role(message)
        if role == "tool":
            return [filled_result(message, "content", repairs)]
        message = without_blank_parts(message, "content", repairs)
        if message.get("tool_calls") == []:
            repairs.append("removed an empty list of tool calls")
            message = {key: value for key, value in message.items() if key != "tool_calls"}
        if message.get("tool_calls") is None:
            has_other = any(map(message.get, ("refusal", "audio", "function_call")))
            return [message] if has_other else unless_empty(message, repairs)
        if role != "assistant":
            raise InputError(f"has tool calls and the role {role!r}. Give it the role 'assistant'")
        calls = [_tidy_call(call, repairs) for call in require(message, "tool_calls", list)]
        if message.get("content") == []:
            message = message | {"content": None}
        return [message | {"tool_calls": calls}]

    def role(self, piece: Message) -> Role:
        return "system" if self.is_unknown(piece) else super().role(piece)

    def is_unknown(self, piece: Message) -> bool:
        return isinstance(piece.get("role"), str) and piece["role"] not in ROLES

    def is_pinned(self, piece: Message) -> bool:
        """Also pins a legacy `function_call`, since the `function` message answering it is kept."""
        is_unread = self.is_unknown(piece) or bool(piece.get("function_call"))
        return is_unread or super().is_pinned(piece)

    def opaque_tokens(self, piece: Message) -> int:
        unread = piece if self.is_unknown(piece) else piece.get("function_call")
        return len(json.dumps(unread, default=repr)) // 4 if unread else 0

    def texts(self, piece: Message) -> Iterator[TurnText]:
        if self.is_unknown(piece):
            return
        for key in ("reasoning_content", "reasoning"):
            if isinstance(piece.get(key), str):
                yield TurnText("reasoning", piece[key], (key,))
        is_result = piece["role"] == "tool"
        yield from content_texts(
            piece.get("content"), "result" if is_result else "said", ("content",)
        )

    def calls(self, piece: Message) -> Iterator[CallSite]:
        calls = None if self.is_unknown(piece) else piece.get("tool_calls")
        for index, call in enumerate(calls or ()):
            kind, key = _places(call)
            path = ("tool_calls", index, kind, key)
            yield CallSite(call["id"], call[kind]["name"], call[kind][key], path)

    def answered_id(self, piece: Message) -> str | None:
        return require(piece, "tool_call_id", str)

    def result(self, call_id: str, text: str, caller: Message) -> Message:
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def with_text_prepended(self, pieces: Sequence[Message], text: str) -> list[Message]:
        first, *rest = pieces
        return [first | {"content": prepend_text(first.get("content"), text)}, *rest]


def _places(call: Message) -> tuple[str, str]:
    return ("custom", "input") if call.get("type") == "custom" else ("function", "arguments")


def _tidy_call(call: object, repairs: list[str]) -> Message:
    if not isinstance(call, dict):
        raise InputError(f"has {repr(call)[:40]} as a tool call. Give an object there")
    kind, key = _places(call)
    require(call, "id", str)
    function = require(call, kind, dict)
    require(function, "name", str)
    if isinstance(function.get(key), str):
        return call
    repairs.append("wrote a call's missing or decoded arguments as a JSON string")
    return call | {kind: function | {key: json.dumps(function.get(key) or {}, ensure_ascii=False)}}
