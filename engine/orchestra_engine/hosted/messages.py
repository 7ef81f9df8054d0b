"""Rewrites a conversation into the form that the server's profile accepts."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from orchestra_engine.errors import UnsupportedError
from orchestra_engine.hosted.profiles import Profile
from orchestra_engine.request import JsonSchema, Message, Request

_CALL_ID_LENGTH = 9


def messages_for(request: Request, profile: Profile) -> list[Message]:
    messages = [_as_text(m) if profile.text_only else m for m in request.messages]
    if isinstance(request.format, JsonSchema) and not profile.takes_schema(request.format):
        messages = with_schema(messages, request.format.schema)
    if profile.alternates:
        messages = _alternating(messages)
    return [_with_short_ids(m) for m in messages] if profile.short_call_ids else messages


def _as_text(message: Message) -> Message:
    content = message.get("content")
    if isinstance(content, list):
        if other := [part.get("type") for part in content if part.get("type") != "text"]:
            raise UnsupportedError(
                f"A message has a part of type {other[0]!r}, but this model reads only text. "
                "Remove the part, or choose another model."
            )
        message = message | {"content": "\n".join(part["text"] for part in content)}
    return message | {"role": "system"} if message.get("role") == "developer" else message


def with_schema(messages: Sequence[Message], schema: Mapping[str, Any]) -> list[Message]:
    rule = f"Reply with only JSON that is valid under this schema: {json.dumps(dict(schema))}"
    first, *rest = messages
    if first.get("role") == "system" and isinstance(first.get("content"), str):
        return [first | {"content": f"{first['content']}\n\n{rule}"}, *rest]
    return [{"role": "system", "content": rule}, *messages]


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Merges and inserts messages so that the user's and the assistant's turns alternate.

    The result has at most one system message. The turns after it begin and end with the user's,
    unless the last is a tool call or its result.
    """
    turns: list[Message] = []
    for message in messages:
        last = turns[-1]["role"] if turns else "system"
        role = message.get("role")
        if role in ("system", "developer"):
            role = "system" if last == "system" else "user"
        message = message | {"role": role}
        if turns and role == last != "tool" and not turns[-1].get("tool_calls"):
            content = _joined(turns.pop().get("content"), message.get("content"))
            message |= {"content": content}
        elif (last, role) == ("tool", "user"):
            turns.append({"role": "assistant", "content": "Noted."})
        elif (last, role) == ("system", "assistant"):
            turns.append({"role": "user", "content": "Begin."})
        turns.append(message)
    if turns[-1]["role"] in ("system", "assistant") and not turns[-1].get("tool_calls"):
        turns.append({"role": "user", "content": "Go on."})
    return turns


def _joined(*contents: Any) -> str | list[Any]:
    given = list(filter(None, contents))
    if all(isinstance(content, str) for content in given):
        return "\n\n".join(given)
    lists = ([{"type": "text", "text": c}] if isinstance(c, str) else c for c in given)
    return [part for parts in lists for part in parts]


def _with_short_ids(message: Message) -> Message:
    if calls := message.get("tool_calls"):
        return message | {"tool_calls": [c | {"id": _short(c.get("id"))} for c in calls]}
    if "tool_call_id" in message:
        return message | {"tool_call_id": _short(message["tool_call_id"])}
    return message


def _short(call_id: object) -> str:
    text = str(call_id)
    if len(text) == _CALL_ID_LENGTH and text.isascii() and text.isalnum():
        return text
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:_CALL_ID_LENGTH]
