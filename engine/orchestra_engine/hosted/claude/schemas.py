"""Converts a JSON Schema to the subset that Claude's structured outputs enforce."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

_KEPT = ("type", "title", "description", "required", "enum", "const", "$ref")
_DROPPED = ("$schema", "$id", "$comment", "discriminator")
_FORMATS = (
    "date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid",
)  # fmt: skip
_SHAPES = ("type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf")


class _Inexpressible(Exception):
    """The subset would forbid values that the schema is meant to allow."""


def enforceable_schema(schema: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the schema in Claude's subset, or None if the subset cannot express it.

    It cannot express a free-form value, such as a dictionary with arbitrary keys.

    Constraints outside the subset, such as `maximum`, move into the description. The model then
    reads them, but is not held to them.
    """
    try:
        return _convert(schema)
    except _Inexpressible:
        return None


def _convert(schema: object) -> dict[str, Any]:
    if not isinstance(schema, Mapping) or not any(key in schema for key in _SHAPES):
        raise _Inexpressible
    rest = {key: value for key, value in schema.items() if key not in _DROPPED}
    result = {key: rest.pop(key) for key in _KEPT if key in rest}
    types = result["type"] if isinstance(result.get("type"), list) else [result.get("type")]
    if "object" in types:
        properties = rest.get("properties") or {}
        is_open = rest.pop("additionalProperties", not properties) is not False
        undeclared = set(result.get("required", ())) - set(properties)
        if is_open or undeclared or "patternProperties" in rest:
            raise _Inexpressible
        result |= {"properties": {}, "additionalProperties": False}
    if "array" in types:
        if "prefixItems" in rest:
            raise _Inexpressible
        result["items"] = _convert(rest.pop("items", None))
    for key in ("properties", "$defs", "definitions"):
        if key in rest:
            result[key] = {name: _convert(inner) for name, inner in rest.pop(key).items()}
    for key, accepted in (("anyOf", "anyOf"), ("oneOf", "anyOf"), ("allOf", "allOf")):
        if key in rest and accepted not in result:
            result[accepted] = [_convert(inner) for inner in rest.pop(key)]
    for key, values in (("format", _FORMATS), ("minItems", (0, 1))):
        if rest.get(key) in values:
            result[key] = rest.pop(key)
    if rest:
        rules = json.dumps(rest, ensure_ascii=False, default=str)
        result["description"] = f"{result.get('description', '')} {rules}".strip()
    return result
