"""Parses a model's reply into a Python type, and formats values as text for a model."""

from __future__ import annotations

import json
from typing import Any, Generic, TypeVar

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from orchestra_engine.errors import InputError, ModelError
from orchestra_engine.request import JsonSchema

Out = TypeVar("Out")

_FIELD = "answer"


class OutputError(ModelError):
    """The model answered, but not with a valid output."""


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return to_json(value, fallback=str, bytes_mode="base64").decode()


def adapter_of(annotation: Any, role: str) -> TypeAdapter[Any]:
    try:
        adapter = TypeAdapter(annotation)
        adapter.json_schema()
    except (PydanticUserError, TypeError) as error:
        raise InputError(
            f"The {role} type {annotation!r:.60} has no JSON Schema. Give a type that pydantic "
            "knows, such as a BaseModel, a dataclass, a Literal or list[str]."
        ) from error
    return adapter


def as_object(schema: dict[str, Any], field: str) -> dict[str, Any]:
    """Wraps a schema as the only field of an object, since providers accept only objects."""
    inner = {name: value for name, value in schema.items() if name != "$defs"}
    return {
        "type": "object",
        "properties": {field: inner},
        "required": [field],
        "additionalProperties": False,
        **({"$defs": schema["$defs"]} if "$defs" in schema else {}),
    }


class OutputForm(Generic[Out]):
    def __init__(self, annotation: Any) -> None:
        self.adapter: TypeAdapter[Out] = adapter_of(annotation, "output")
        schema = self.adapter.json_schema()
        self._is_wrapped = schema.get("type") != "object"
        self._schema = as_object(schema, _FIELD) if self._is_wrapped else schema
        self.format = None if annotation is str else JsonSchema(self._schema)

    def rule(self, *, constrained: bool) -> str:
        """Returns the prompt's instruction on the reply's format. The local engine adds its own."""
        if self.format is None or constrained:
            return ""
        schema = json.dumps(self._schema, ensure_ascii=False)
        return f"Give your answer as JSON alone, valid under this schema: {schema}"

    def write(self, value: Out) -> str:
        """Formats a value as the reply that `parse` would turn back into it."""
        if self.format is None:
            return str(value)
        data = self.adapter.dump_python(value, mode="json", by_alias=True)
        return json.dumps({_FIELD: data} if self._is_wrapped else data, ensure_ascii=False)

    def parse(self, text: str) -> Out:
        """Parses a reply, or raises `OutputError` with a message that a model can act on."""
        if not text.strip():
            raise OutputError("The reply is empty.")
        try:
            if self.format is None:
                return self.adapter.validate_python(text.strip())
            data = json_in(text)
            if self._is_wrapped and isinstance(data, dict) and data.keys() == {_FIELD}:
                data = data[_FIELD]
            return self.adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc'])) or 'The reply'}: {fault['msg']}"
                for fault in error.errors()[:5]
            )
            raise OutputError(f"{faults}.") from error


def json_in(text: str) -> object:
    """Decodes a reply's JSON, even in a code fence or after prose. Falls back to the text."""
    text = text.strip()
    for candidate in (text, text[max(text.find("{"), 0) : text.rfind("}") + 1]):
        try:
            return json.loads(candidate)
        except (ValueError, RecursionError):
            continue
    return text
