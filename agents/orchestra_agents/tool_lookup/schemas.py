"""Flattens a parameter's schema into the plain kinds of value that it allows."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from orchestra_agents.tool_lookup.tool import Tool

MAX_ALTERNATIVES = 32


def alternatives(schema: Any, tool: Tool) -> list[dict[str, Any]]:
    """Schemas with one `type` each, and no union, `const` or `$ref` at their top."""
    found = []
    waiting = deque([schema])
    for _ in range(MAX_ALTERNATIVES):  # references may form a cycle
        if not waiting:
            break
        schema = waiting.popleft()
        schema = dict(schema) if isinstance(schema, Mapping) else {}
        union = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if isinstance(schema.get("$ref"), str):
            waiting.append(_follow(schema["$ref"], tool))
        elif "const" in schema:
            found.append({"type": None, "enum": [schema["const"]]})
        elif isinstance(union, list) and "type" not in schema:
            waiting.extend(union)
        else:
            kinds = schema.get("type") or (
                "object" if "properties" in schema else ["string", "number"]
            )
            kinds = kinds if isinstance(kinds, list) else [kinds]
            found += [{**schema, "type": kind} for kind in kinds[:MAX_ALTERNATIVES]]
    return found


def _follow(reference: str, tool: Tool) -> Any:
    """Only within the tool's own schema: nothing is fetched."""
    target: Any = tool.parameters if reference.startswith("#") else None
    for key in reference.split("/")[1:]:
        target = target.get(key) if isinstance(target, Mapping) else None
    return target
