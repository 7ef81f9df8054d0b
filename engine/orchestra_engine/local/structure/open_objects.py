"""Narrows a schema's open objects, in which a small model invents keys until its limit.

Whatever is valid under the narrowed schema is valid under the original.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

Schema: TypeAlias = Mapping[str, Any]

NAMED = ("properties", "patternProperties", "$defs", "definitions")
LISTED = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
SINGLE = ("items", "additionalProperties")
BRANCHES = {"anyOf", "oneOf", "$ref"}
NEEDING_MORE = {"patternProperties", "minProperties", "dependentRequired", "dependencies"}
MAX_OFFERED = 24


def declared_keys_first(schema: Schema) -> Schema:
    """Narrows a schema so that its objects favour their declared keys.

    An object that does not mention `additionalProperties` gets no other keys, and one that allows
    them must start with a declared key. If several schemas describe one object, nothing is
    narrowed.
    """
    return schema if any(map(_intersects, _walk(schema))) else _narrowed(schema)


def may_repeat_keys(schema: Schema) -> bool:
    """Whether the narrowed schema allows undeclared keys, which the output could repeat.

    A grammar allows each declared key at most once, but cannot keep track of any other.
    """
    return any(map(_is_open, _walk(declared_keys_first(schema))))


def _narrowed(schema: Schema) -> Schema:
    schema = _with_children(schema, _narrowed)
    declared, required = schema.get("properties"), schema.get("required") or ()
    if not declared or NEEDING_MORE & schema.keys() or not isinstance(required, list | tuple):
        return schema
    if "additionalProperties" not in schema and set(required) <= set(declared):
        return {**schema, "additionalProperties": False}
    if required or not _is_open(schema) or len(declared) > MAX_OFFERED:
        return schema
    empty = {"properties": dict.fromkeys(declared, False), "maxProperties": 0}
    return {**schema, "anyOf": [*({"required": [key]} for key in declared), empty]}


def _intersects(schema: Schema) -> bool:
    describes = "properties" in schema or "required" in schema
    return "allOf" in schema or (describes and bool(BRANCHES & schema.keys()))


def _is_open(schema: Schema) -> bool:
    kind = schema.get("type")
    if kind is None:
        may_be_object = not (BRANCHES | {"enum", "const"}) & schema.keys()
    else:
        may_be_object = "object" in kind or ("array" in kind and "items" not in schema)
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    return may_be_object and not closed


def _walk(schema: Schema) -> Iterator[Schema]:
    pending = [schema]

    def note(child: Schema) -> Schema:
        pending.append(child)
        return child

    while pending:
        yield (current := pending.pop())
        _with_children(current, note)


def _with_children(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    def changed(child: object) -> object:
        child = {} if child is True else child
        return change(child) if isinstance(child, Mapping) else child

    result = dict(schema)
    for key, value in schema.items():
        if key in NAMED and isinstance(value, Mapping):
            result[key] = {name: changed(child) for name, child in value.items()}
        elif key in LISTED and isinstance(value, list):
            result[key] = list(map(changed, value))
        elif key in SINGLE:
            result[key] = changed(value)
    return result
