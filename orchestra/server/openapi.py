"""The OpenAPI document. The routes that do work read their own bodies, so they are added here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue

from orchestra.server.errors import ErrorBody
from orchestra.server.generation import GENERATION_ROUTES
from orchestra.server.parameters import Body, ReadBody
from orchestra_agents.agent import Agent
from orchestra_engine.errors import InputError


class _Lenient(GenerateJsonSchema):
    """A field of a type that JSON Schema cannot describe is left open."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}


def describe_agent(name: str, agent: Agent[Any, Any]) -> dict[str, Any]:
    try:
        inputs = agent.input_adapter.json_schema(schema_generator=_Lenient)
        outputs = agent.output_adapter.json_schema(schema_generator=_Lenient, mode="serialization")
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


def add_work_routes(document: dict[str, Any], agents: Mapping[str, Agent[Any, Any]]) -> None:
    any_object = TypeAdapter(dict[str, Any])
    bodies: dict[str, tuple[str, type[Body]]] = {
        **GENERATION_ROUTES,
        "/v1/read": ("read", ReadBody),
    }
    routes: dict[str, tuple[str, str | None, TypeAdapter[Any], TypeAdapter[Any]]] = {
        path: (name, body.__doc__, TypeAdapter(body), any_object)
        for path, (name, body) in bodies.items()
    }
    for name, agent in agents.items():
        adapters = agent.input_adapter, agent.output_adapter
        routes[f"/v1/agents/{quote(name)}"] = (f"run_{name}", agent.description, *adapters)
    types: list[tuple[str, JsonSchemaMode, TypeAdapter[Any]]] = [
        ("error", "serialization", TypeAdapter(ErrorBody))
    ]
    for path, (_, _, input, output) in routes.items():
        types += [(path, "validation", input), (path, "serialization", output)]
    schemas, shared = TypeAdapter.json_schemas(
        types, ref_template="#/components/schemas/{model}", schema_generator=_Lenient
    )

    def content(key: str, mode: JsonSchemaMode) -> dict[str, Any]:
        return {"application/json": {"schema": schemas[key, mode]}}

    for path, (name, description, _, _) in routes.items():
        stream: dict[str, Any] = {"text/event-stream": {}} if path in GENERATION_ROUTES else {}
        reply = {"description": "The answer.", "content": content(path, "serialization") | stream}
        document["paths"][path] = {
            "post": {
                "operationId": name,
                "description": description,
                "requestBody": {"required": True, "content": content(path, "validation")},
                "responses": {"200": reply},
            }
        }
    failure = {"description": "An error.", "content": content("error", "serialization")}
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"] = {"200": operation["responses"]["200"], "default": failure}
    document["components"] = {
        "schemas": shared["$defs"],
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    document["security"] = [{"key": []}, {}]
