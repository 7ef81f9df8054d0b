"""Converts a row in OpenAI's chat format to a text and its expected answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from orchestra.examples.values import decoded_or_text
from orchestra_agents.forms.fields import FormField
from orchestra_agents.forms.outputs import json_in
from orchestra_agents.skills.shorthand import WHOLE
from orchestra_engine.errors import InputError


def chat_row(messages: Any, answer: FormField) -> dict[str, Any]:
    """Returns a row with the user's message as `text`, and any assistant's reply as `expected`."""
    if not (isinstance(messages, list) and all(isinstance(each, Mapping) for each in messages)):
        raise InputError(f'Its "messages" are {messages!r:.60}. Give a list of objects.')
    asked = [at for at, message in enumerate(messages) if message.get("role") == "user"]
    if len(asked) != 1:
        raise InputError(
            f"It has {len(asked)} user messages, and an example has one text. Keep one user "
            "message and the reply to it."
        )
    row: dict[str, Any] = {"text": _text(messages[asked[0]].get("content"))}
    reply: Mapping[str, Any] = next(
        (m for m in messages[asked[0] :] if m.get("role") == "assistant"), {}
    )
    if calls := reply.get("tool_calls") or reply.get("function_call"):
        row["expected"] = _answer_from_calls(calls if isinstance(calls, list) else [calls], answer)
    elif written := _text(reply.get("content")).strip():
        row["expected"] = _answer_from_text(written, answer)
    return row


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    parts = content if isinstance(content, list) else [content]
    for part in parts:
        if not (isinstance(part, Mapping) and isinstance(part.get("text"), str)):
            raise InputError(f"A message holds {part!r:.60}, which is not text. Remove the row.")
    return "\n".join(part["text"] for part in parts)


def _answer_from_text(written: str, answer: FormField) -> Any:
    data = json_in(written)
    # Providers accept only object schemas, so a value of another type comes wrapped in an object.
    if not answer.members and isinstance(data, dict) and data.keys() == {WHOLE}:
        return data[WHOLE]
    is_prose = answer.kind == "text" and not written.startswith('"')
    return data if isinstance(data, dict | str) and not is_prose else written


def _answer_from_calls(calls: list[Any], answer: FormField) -> Any:
    if answer.kind == "list":
        return [_call(call, answer.item) for call in calls]
    if len(calls) > 1:
        raise InputError(
            f"Its reply makes {len(calls)} tool calls, and the answer is no list. Keep one call."
        )
    return _call(calls[0], answer)


def _call(call: Any, answer: FormField) -> Any:
    """Returns a tool call's name, its arguments or both, whichever the answer's schema wants."""
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise InputError(f'A tool call is {call!r:.60}. Give its "function" a "name".')
    arguments = function.get("arguments") or {}
    arguments = decoded_or_text(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, Mapping):
        raise InputError(f"A tool call's arguments are {arguments!r:.60}. Give a JSON object.")
    if answer.kind == "choice":
        return function["name"]
    if answer.members and not answer.members.keys() >= {"name", "arguments"}:
        return arguments
    return {"name": function["name"], "arguments": arguments}
