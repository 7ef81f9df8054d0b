"""Prompts, inputs and outputs as span attributes. They are recorded only on request."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from orchestra_engine.completion import Completion
from orchestra_engine.request import Request

MAX_CONTENT_CHARACTERS = 65_536

_SWITCHES = (
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
)
_CONVENTIONAL_NAMES = {
    ("chat", "input"): "gen_ai.input.messages",
    ("chat", "output"): "gen_ai.output.messages",
    ("tool", "input"): "gen_ai.tool.call.arguments",
    ("tool", "output"): "gen_ai.tool.call.result",
}


def is_content_requested() -> bool:
    value = next((os.environ[name] for name in _SWITCHES if name in os.environ), "")
    return value.upper() in ("SPAN_ONLY", "SPAN_AND_EVENT", "TRUE")


def content_attributes(kind: str, content: Mapping[str, object]) -> dict[str, str]:
    return {
        _CONVENTIONAL_NAMES.get((kind, name), name): _as_text(value)
        for name, value in content.items()
    }


def input_messages(request: Request) -> list[dict[str, Any]]:
    """Returns the request's messages in the form of the GenAI conventions."""
    messages = request.messages or [{"role": "user", "content": request.prompt}]
    return [{"role": message.get("role"), "parts": _parts(message)} for message in messages]


def output_messages(completion: Completion) -> list[dict[str, Any]]:
    parts = [_text_part(completion.text)] if completion.text else []
    parts += [_call_part(call.id, call.name, call.arguments) for call in completion.tool_calls]
    return [{"role": "assistant", "parts": parts, "finish_reason": completion.finish_reason}]


def _parts(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content")
    if message.get("role") == "tool":
        call_id = message.get("tool_call_id")
        return [{"type": "tool_call_response", "id": call_id, "response": content}]
    blocks: Sequence[Any] = content if isinstance(content, list) else [content] if content else []
    parts = [
        _text_part(block.get("text", block) if isinstance(block, dict) else block)
        for block in blocks
    ]
    for call in message.get("tool_calls") or ():
        function = call.get("function", {})
        parts.append(_call_part(call.get("id"), function.get("name"), function.get("arguments")))
    return parts


def _text_part(text: object) -> dict[str, Any]:
    return {"type": "text", "content": text}


def _call_part(call_id: object, name: object, arguments: object) -> dict[str, Any]:
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def _as_text(value: object) -> str:
    try:
        text = str(value) if isinstance(value, str | Exception) else json_text(value)
    except (ValueError, TypeError, RecursionError):  # circular, or otherwise beyond JSON
        text = f"<{type(value).__name__}>"
    if len(text) > MAX_CONTENT_CHARACTERS:
        text = f"{text[:MAX_CONTENT_CHARACTERS]}… ({len(text):,} characters in all)"
    return text.encode(errors="replace").decode()


def json_text(value: object, describe: Callable[[object], str] = repr) -> str:
    """Returns the value as JSON text, using `describe(item)` for whatever JSON cannot hold."""

    def one_level(item: object) -> object:
        # An iterator is named and not read: reading it would take it from the agent.
        if hasattr(item, "__next__"):
            return describe(item)
        return to_jsonable_python(item, fallback=describe, bytes_mode="base64")

    return json.dumps(value, default=one_level, ensure_ascii=False)
