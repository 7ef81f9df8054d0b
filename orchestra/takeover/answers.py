"""The schema of a chore's answers: from its tools, or from the answers themselves."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from orchestra.takeover.calls import ChorePrompt

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_TYPES |= {list: "array", dict: "object"}


def tool_schema(tools: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Builds the schema of `{"call": {"name", "arguments"}}` from tools' names and parameters."""
    calls, definitions = [], dict[str, Any]()
    for number, (name, parameters) in enumerate(tools):
        text = json.dumps(parameters or {"type": "object"})
        for key in ("$defs", "definitions"):  # two tools may give one name to different types
            text = text.replace(f'"#/{key}/', f'"#/$defs/{number}.')
        own = json.loads(text)
        for key in ("$defs", "definitions"):
            definitions |= {f"{number}.{n}": schema for n, schema in own.pop(key, {}).items()}
        properties = {"name": {"const": name}, "arguments": own}
        calls.append({"type": "object", "properties": properties, "required": [*properties]})
    call = {"anyOf": [*calls, {"type": "null"}]}
    return {
        "type": "object",
        "properties": {"call": call},
        "required": ["call"],
        "$defs": definitions,
    }


def is_answer(prompt: ChorePrompt, value: Any) -> bool:
    """Whether a skill could give this answer. Where no tool fits, the provider writes free text."""
    return not prompt.has_tools or value["call"] is not None


def value_of(prompt: ChorePrompt, text: str) -> Any:
    """Parses a reply's text as JSON, if there is a schema or it is an object; else strips it.

    Raises ValueError where a schema was given and the text is not JSON.
    """
    if prompt.schema is not None:
        return json.loads(text)
    with suppress(ValueError):
        if text.lstrip().startswith("{"):
            return json.loads(text)
    return text.strip()


def text_of(prompt: ChorePrompt, value: Any) -> str:
    is_plain = prompt.schema is None and isinstance(value, str)
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def inferred_schema(values: Sequence[Any]) -> dict[str, Any]:
    """Infers a schema from answers: an object's if most are objects, and otherwise a string's."""
    objects = [value for value in values if isinstance(value, dict)]
    return _schema_of(objects) if 2 * len(objects) > len(values) else {"type": "string"}


def _schema_of(values: Sequence[Any], depth: int = 0) -> dict[str, Any]:
    kinds = {_TYPES[type(value)] for value in values}
    if not kinds or depth > 8:
        return {}
    schema: dict[str, Any] = {"type": sorted(kinds - ({"integer"} if "number" in kinds else set()))}
    if objects := [value for value in values if isinstance(value, dict)]:
        members: dict[str, list[Any]] = {}
        for name, value in (item for each in objects for item in each.items()):
            members.setdefault(name, []).append(value)
        # A key that is in under 5% of the answers may be one caller's own text, so it is left out.
        members = {name: own for name, own in members.items() if 20 * len(own) >= len(objects)}
        schema["properties"] = {name: _schema_of(own, depth + 1) for name, own in members.items()}
        schema["required"] = [name for name, own in members.items() if len(own) == len(objects)]
    if "array" in kinds:
        items = [item for value in values if isinstance(value, list) for item in value]
        schema["items"] = _schema_of(items, depth + 1)
    return schema
