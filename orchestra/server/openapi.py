"""The OpenAPI document. The routes that do work read their own bodies, so they are added here."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from orchestra.server.errors import ErrorBody
from orchestra.server.exchange import SESSION_HEADER
from orchestra.server.generation import GENERATION_ROUTES
from orchestra.server.parameters import Body, ReadBody
from orchestra.server.run_routes import DecisionBody
from orchestra.server.schemas import LenientSchema
from orchestra_agents.agent import Agent

_DECISION = "/v1/approvals/{approval}"
_STREAM = {"name": "stream", "in": "query", "schema": {"type": "boolean"}}
_SESSION = {"name": SESSION_HEADER, "in": "header", "schema": {"type": "string"}}
_APPROVAL = {"name": "approval", "in": "path", "required": True, "schema": {"type": "string"}}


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
    routes[_DECISION] = ("decide", DecisionBody.__doc__, TypeAdapter(DecisionBody), any_object)
    for name, agent in agents.items():
        adapters = agent.input_adapter, agent.output_adapter
        routes[f"/v1/agents/{quote(name)}"] = (f"run_{name}", agent.description, *adapters)
    types: list[tuple[str, JsonSchemaMode, TypeAdapter[Any]]] = [
        ("error", "serialization", TypeAdapter(ErrorBody))
    ]
    for path, (_, _, input, output) in routes.items():
        types += [(path, "validation", input), (path, "serialization", output)]
    schemas, shared = TypeAdapter.json_schemas(
        types, ref_template="#/components/schemas/{model}", schema_generator=LenientSchema
    )

    def content(key: str, mode: JsonSchemaMode) -> dict[str, Any]:
        return {"application/json": {"schema": schemas[key, mode]}}

    for path, (name, description, _, _) in routes.items():
        stream: dict[str, Any] = {"text/event-stream": {}} if path != "/v1/read" else {}
        reply = {"description": "The answer.", "content": content(path, "serialization") | stream}
        document["paths"][path] = {
            "post": {
                "operationId": name,
                "description": description,
                "requestBody": {"required": True, "content": content(path, "validation")},
                "responses": {"200": reply},
            }
        }
        operation = document["paths"][path]["post"]
        if path == _DECISION:
            operation["parameters"] = [_APPROVAL, _STREAM]
        elif path not in bodies:
            operation["parameters"] = [_SESSION, _STREAM]
            waiting = {"application/json": {"schema": {"type": "object"}}}
            operation["responses"]["202"] = {"description": "The run waits.", "content": waiting}
    failure = {"description": "An error.", "content": content("error", "serialization")}
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"]["default"] = failure
    document["components"] = {
        "schemas": shared["$defs"],
        "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
    }
    document["security"] = [{"key": []}, {}]
