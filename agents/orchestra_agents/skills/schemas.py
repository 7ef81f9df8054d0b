"""Whether two schemas ask for the same values, however they are worded and laid out."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from orchestra_agents.forms.fields import FormField, FormSchema, form_of

_WORDING = {"title", "description", "examples", "default", "deprecated", "readOnly", "writeOnly"}
_WORDING |= {"$schema", "$id", "$comment", "$defs", "definitions", "discriminator"}
_COMPARED_APART = {"properties", "required", "additionalProperties", "items", "enum", "type"}
_UNIONS = ("anyOf", "oneOf", "allOf")


def schema_difference(taught: FormSchema, asked: FormSchema) -> str | None:
    """Describes the first place where two schemas differ."""
    if taught == asked:
        return None
    return next(_differences(form_of(taught), form_of(asked), "", set()), None)


def _differences(one: FormField, other: FormField, path: str, compared: set[str]) -> Iterator[str]:
    place, own, theirs = path.lstrip(".") or "the answer", _facts(one), _facts(other)
    if not theirs.get("uniqueItems"):  # a list that happens to have no repeats still serves
        own["uniqueItems"] = theirs.get("uniqueItems")
    for fact in own.keys() | theirs.keys():
        if own.get(fact) != theirs.get(fact):
            yield f"the {fact} of {place}: {own.get(fact)!r:.120}, not {theirs.get(fact)!r:.120}"
    if (pair := json.dumps([one.schema, other.schema], default=str)) in compared:
        return  # a schema may refer to itself
    compared.add(pair)
    for name, member in one.members.items():
        yield from _differences(member, other.members[name], f"{path}.{name}", compared)
    if "items" in one.schema or "items" in other.schema:
        yield from _differences(one.item, other.item, f"{path}.items", compared)
    for branch, twin in zip(_branches(one), _branches(other), strict=True):
        yield from _differences(branch, twin, path, compared)


def _facts(field: FormField) -> dict[str, Any]:
    """Returns the properties of a field that two schemas must agree on.

    A skill outputs every nullable field, so whether those are required does not matter.
    """
    ignored = {*_WORDING, *_COMPARED_APART, *_UNIONS}
    kinds, others = field.schema.get("type"), field.schema.get("additionalProperties")
    return {
        **{key: value for key, value in field.schema.items() if key not in ignored},
        "type": None if field.options else sorted(kinds) if isinstance(kinds, list) else kinds,
        "fields": sorted(field.members),
        "other fields": others if isinstance(others, dict) else None,
        "options": sorted(field.options, key=repr),
        "alternatives": len(_branches(field)),
        "presence": "nullable"
        if field.is_nullable
        else ("optional", "required")[field.is_required],
    }


def _branches(field: FormField) -> list[FormField]:
    offered = [branch for key in _UNIONS for branch in field.schema.get(key) or ()]
    return [FormField.of(field.name, branch, field.root) for branch in offered]
