"""The three request formats, and how to tell them apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from orchestra_agents.coding.transcripts.dialects.anthropic import AnthropicDialect
from orchestra_agents.coding.transcripts.dialects.base import Dialect, DialectName
from orchestra_agents.coding.transcripts.dialects.chat import ChatDialect
from orchestra_agents.coding.transcripts.dialects.responses import ResponsesDialect

__all__ = ["ANTHROPIC", "CHAT", "DIALECTS", "RESPONSES", "Dialect", "DialectName", "recognise"]

CHAT, RESPONSES, ANTHROPIC = ChatDialect(), ResponsesDialect(), AnthropicDialect()
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (CHAT, RESPONSES, ANTHROPIC)}

_RESPONSES_PARTS = ("input_text", "output_text", "input_image", "input_file")
_ANTHROPIC_BLOCKS = (
    *("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use"),
    *("image", "document", "compaction"),
)


def recognise(messages: Sequence[Any], body: Mapping[str, Any] | None = None) -> Dialect:
    """Detects which request format the messages are in.

    Plain text messages are valid in all three formats, and count as Chat Completions.
    """
    if body is not None and "messages" not in body:
        return RESPONSES
    records = [message for message in messages if isinstance(message, dict)]
    if any(record.get("tool_calls") or record.get("role") == "tool" for record in records):
        return CHAT
    blocks = [
        block.get("type")
        for record in records
        if isinstance(record.get("content"), list)
        for block in record["content"]
        if isinstance(block, dict)
    ]
    if any(block in _ANTHROPIC_BLOCKS for block in blocks) or "system" in (body or {}):
        return ANTHROPIC
    is_item = any(
        record.get("type") == "message"
        or ("type" in record and not {"role", "content"} & {*record})
        for record in records
    )
    if body is None and (is_item or any(block in _RESPONSES_PARTS for block in blocks)):
        return RESPONSES
    return CHAT
