"""How the causal model writes a skill's value: the fields present, in the text's order.

Stored adapters were trained on this form, so it cannot change within a format version.
"""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from orchestra_agents.forms.anchors import identity
from orchestra_agents.forms.fields import FormField, FormSchema, form_of
from orchestra_agents.forms.outputs import as_object
from orchestra_engine.request import JsonSchema, Request
from orchestra_engine.schema_faults import schema_faults

WHOLE = "answer"
"""The field name under which a value that is not an object is wrapped as a record."""


class Shorthand:
    def __init__(self, schema: FormSchema) -> None:
        form = form_of(schema)
        self.is_wrapped = not form.members
        self.schema = as_object(dict(schema), WHOLE) if self.is_wrapped else schema
        form = form_of(self.schema)
        self.fields = form.members
        self._properties: dict[str, Any] = form.schema["properties"]
        self._always = [name for name, field in self.fields.items() if not field.may_be_absent]

    def of_fields(self, names: Sequence[str]) -> Shorthand:
        """Returns the shorthand for a record of only these fields."""
        if [*names] == [*self.fields]:
            return self
        properties = {name: self._properties[name] for name in names}
        required = [name for name in names if self.fields[name].is_required]
        return Shorthand({**self._definitions, "properties": properties, "required": required})

    @property
    def _definitions(self) -> dict[str, Any]:
        return {key: self.schema[key] for key in ("$defs", "definitions") if key in self.schema}

    def record(self, value: Any) -> Any:
        """Converts a value to a record, with null for each absent field that is nullable."""
        return self._filled({WHOLE: value} if self.is_wrapped else value)

    def value(self, record: Mapping[str, Any]) -> Any:
        return record.get(WHOLE) if self.is_wrapped else record

    def fault(self, record: Any) -> str | None:
        for fault in schema_faults(self.schema, record):
            place = ".".join(map(str, fault.path))
            return f"{place}: {fault.message:.200}" if place else f"{fault.message:.200}"
        return None

    def request(self, text: str) -> Request:
        # Keys under `patternProperties` may be written in any order.
        free = {
            "^" + re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", name) + "$": schema
            for name, schema in self._properties.items()
            if name not in self._always
        }
        written = {
            **self._definitions,
            "type": "object",
            "properties": {name: self._properties[name] for name in self._always},
            "required": self._always,
            **({"patternProperties": free} if free else {}),
            "additionalProperties": False,
        }
        return Request(
            messages=[{"role": "user", "content": text}], format=JsonSchema(written, shown=False)
        )

    def write(self, text: str, record: Mapping[str, Any]) -> str:
        folded = text.casefold()

        def place(name: str) -> int:
            found = folded.find(str(record[name]).casefold())
            return len(folded) if found < 0 else found

        present = [n for n in self.fields if n not in self._always and record.get(n) is not None]
        names = [*self._always, *sorted(present, key=place)]
        ordered = {name: _in_order(self.fields[name], record[name]) for name in names}
        return json.dumps(ordered, ensure_ascii=False)

    def read(self, written: str) -> dict[str, Any]:
        record: dict[str, Any] = self._filled(json.loads(written))
        return record

    def _filled(self, record: Any) -> Any:
        if not isinstance(record, dict):
            return record
        names = [name for name, field in self.fields.items() if name in record or field.is_nullable]
        return dict.fromkeys(names) | record


def agree(one: Any, other: Any) -> bool:
    """Whether two values are equal, ignoring case, spacing and end punctuation in strings.

    A null field equals an absent one.
    """
    return comparison_key(one) == comparison_key(other)


def comparison_key(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset(
            (key, comparison_key(item)) for key, item in value.items() if item is not None
        )
    if isinstance(value, list):
        return tuple(map(comparison_key, value))
    return isinstance(value, bool), identity(value)


def _in_order(field: FormField, value: Any) -> Any:
    """Orders an inner object's keys as the schema lists them, which the grammar requires."""
    if isinstance(value, dict):
        names = dict.fromkeys([*(name for name in field.members if name in value), *value])
        return {name: _in_order(field.member(name), value[name]) for name in names}
    return [_in_order(field.item, item) for item in value] if isinstance(value, list) else value
