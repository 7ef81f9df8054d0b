"""What an agent takes and gives, as JSON Schemas."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from orchestra_agents.agent import Agent
from orchestra_engine.errors import InputError


class LenientSchema(GenerateJsonSchema):
    """A schema generator that allows any value for a type that JSON Schema cannot describe."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def describe_agent(name: str, agent: Agent[Any, Any]) -> dict[str, Any]:
    try:
        inputs = agent.input_adapter.json_schema(schema_generator=LenientSchema)
        outputs = agent.output_adapter.json_schema(
            schema_generator=LenientSchema, mode="serialization"
        )
    except (PydanticUserError, NameError) as error:
        raise InputError(
            f"The agent {name!r} cannot be served: {str(error).splitlines()[0].split('. ')[0]}. "
            "Annotate its input and output with types that JSON can hold."
        ) from error
    return {
        "name": name,
        "description": agent.description,
        "input_schema": inputs,
        "output_schema": outputs,
    }


def chat_input(agent: Agent[Any, Any]) -> Literal["text", "messages"] | None:
    """Returns whether an agent takes a conversation as text or as messages; None if neither.

    With text, the earlier turns reach it as `ctx.history`.
    """
    schema = agent.input_adapter.json_schema(schema_generator=LenientSchema)
    forms = schema.get("anyOf") or [schema]
    if any(not form or _is_text(form) for form in forms):
        return "text"
    for items in (form["items"] for form in forms if "items" in form):
        item = schema["$defs"][items["$ref"].rpartition("/")[2]] if "$ref" in items else items
        if item.get("type") == "object" and "role" in item.get("properties", ["role"]):
            return "messages"
    return None


def _is_text(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "string" and not schema.keys() & {"enum", "const", "format"}
