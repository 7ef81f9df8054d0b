"""Reads and writes the Anthropic Messages format."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from orchestra_agents.coding.transcripts.dialects.base import (
    CallSite,
    Dialect,
    Role,
    content_texts,
    encrypted_tokens,
    filled_result,
    prepend_text,
    require,
    unless_empty,
    without_blank_parts,
)
from orchestra_agents.coding.transcripts.paths import Message
from orchestra_agents.coding.transcripts.turns import TurnText
from orchestra_engine.errors import InputError

THINKING = ("thinking", "redacted_thinking")
_UNBOUND_MODELS = re.compile(
    r"claude\W?(3|4|(opus|sonnet|haiku)\W?4)|gemini|google|gpt|openai|grok|kimi|moonshot|deepseek|glm"
    r"|minimax|mimo|qwen|mistral",
    re.I,
)
"""Matches models whose thinking has no signature that covers the earlier history.

Some of them refuse a tool call whose thinking was removed. Other makers' models are listed because
routers serve them in this format, under prefixes of their own.
"""


class AnthropicDialect(Dialect):
    name = "anthropic"
    system_key = "system"

    def split(self, message: Message, repairs: list[str]) -> list[Message]:
        role = super().role(message)
        message = without_blank_parts(message, "content", repairs)
        results, others = list[Message](), list[Message]()
        for block in blocks(message):
            kind = require(block, "type", str)
            if kind in ("tool_use", "tool_result") and (kind == "tool_use") != (
                role == "assistant"
            ):
                raise InputError(f"has a {kind} block and the role {role!r}. Correct the role")
            if kind == "tool_result":
                if others:
                    repairs.append("moved a tool result ahead of the text in its message")
                results.append(filled_result(block, "content", repairs))
                continue
            if kind == "tool_use":
                require(block, "id", str)
                require(block, "name", str)
                require(block, "input", dict)
            others.append(block)
        if not results:
            return unless_empty(message, repairs)
        pieces = [message | {"content": [result]} for result in results]
        return [*pieces, message | {"content": others}] if others else pieces

    def join(self, pieces: Sequence[Message]) -> list[Message]:
        messages: list[Message] = []
        takes_more = False
        for piece in pieces:
            if takes_more and piece["role"] == "user":
                messages[-1]["content"] += blocks(piece)
            else:
                messages.append(piece | {"content": blocks(piece)} if _result(piece) else piece)
            takes_more = _result(piece) is not None
        return messages

    def role(self, piece: Message) -> Role:
        return "tool" if _result(piece) else super().role(piece)

    def texts(self, piece: Message) -> Iterator[TurnText]:
        if result := _result(piece):
            yield from content_texts(result["content"], "result", ("content", 0, "content"))
            return
        for index, block in enumerate(blocks(piece)):
            if isinstance(block.get("thinking"), str):
                yield TurnText("thinking", block["thinking"], ("content", index, "thinking"))
        yield from content_texts(piece.get("content"), "said", ("content",))

    def calls(self, piece: Message) -> Iterator[CallSite]:
        for index, block in enumerate(blocks(piece)):
            if block["type"] == "tool_use":
                path = ("content", index, "input")
                yield CallSite(block["id"], block["name"], block["input"], path)

    def answered_id(self, piece: Message) -> str | None:
        return require(piece["content"][0], "tool_use_id", str)

    def is_error(self, piece: Message) -> bool:
        return bool(piece["content"][0].get("is_error")) or super().is_error(piece)

    def result(self, call_id: str, text: str, caller: Message) -> Message:
        block = {"type": "tool_result", "tool_use_id": call_id, "content": text}
        return {"role": "user", "content": [block]}

    def with_text_prepended(self, pieces: Sequence[Message], text: str) -> list[Message]:
        first, *rest = pieces
        if isinstance(first["content"], str):
            return [first | {"content": prepend_text(first["content"], text)}, *rest]
        content = first["content"]
        leaders = (*THINKING, "compaction")
        at = next(
            (i for i, block in enumerate(content) if block["type"] not in leaders), len(content)
        )
        return [first | {"content": content[:at] + prepend_text(content[at:], text)}, *rest]

    def without_signed_thinking(self, pieces: Sequence[Message]) -> list[Message]:
        kept = []
        for piece in pieces:
            rest = [block for block in blocks(piece) if block["type"] not in THINKING]
            if len(rest) == len(blocks(piece)):
                kept.append(piece)
            elif rest:
                kept.append(piece | {"content": rest})
        return kept

    def opaque_tokens(self, piece: Message) -> int:
        hidden = (b for b in blocks(piece) if b["type"] in THINKING and not b.get("thinking"))
        return sum(encrypted_tokens(b.get("signature") or b.get("data")) for b in hidden)


def binds_thinking(messages: Sequence[Message], body: Mapping[str, Any] | None) -> bool:
    if _UNBOUND_MODELS.search(str((body or {}).get("model"))):
        return False
    lists = (m["content"] for m in messages if isinstance(m.get("content"), list))
    thoughts = [block for content in lists for block in content if block.get("type") in THINKING]
    return not thoughts or any(block.get("signature") or block.get("data") for block in thoughts)


def blocks(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _result(piece: Message) -> dict[str, Any] | None:
    first = next(iter(blocks(piece)), None)
    return first if first and first["type"] == "tool_result" else None
