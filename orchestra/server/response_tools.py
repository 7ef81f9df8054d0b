"""The tools of a Responses request, as the flat list of functions that a chat model takes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, Field

from orchestra.server.errors import ApiError
from orchestra.server.messages import ChosenFunction, FunctionDefinition, ToolName

# OpenAI runs these itself. We have none of them, so the model is not offered them.
_HOSTED_TOOLS = (
    "web_search", "file_search", "tool_search", "code_interpreter", "image_generation", "mcp",
)  # fmt: skip
_DEFAULT_NAMESPACE = "functions"
_MAX_NAME_LENGTH = 64  # what hosted models accept
_MAX_TOOLS = 1024


def one_of(what: str, *supported: str) -> BeforeValidator:
    """Returns a validator that refuses an object whose `type` is not among `supported`.

    An object without a `type` is given the first of them.
    """

    def check(value: object) -> object:
        if not isinstance(value, dict):
            return value
        if (kind := value.get("type") or supported[0]) not in supported:
            raise ValueError(
                f"{what} of type {kind!r:.60} is not supported; send {', '.join(supported)}"
            )
        return value | {"type": kind}

    return BeforeValidator(check)


class FunctionTool(FunctionDefinition):
    type: Literal["function"]

    def function(self) -> dict[str, Any]:
        return self.model_dump(exclude={"type"}, exclude_none=True)


class CustomTool(BaseModel):
    """A tool whose input is free text. The model calls it with one string argument."""

    type: Literal["custom"]
    name: ToolName
    description: str = ""
    format: dict[str, Any] = Field({"type": "text"})

    def function(self) -> dict[str, Any]:
        text = {"type": "string", "description": "The tool's whole input."}
        if grammar := self.format.get("definition"):
            text["description"] += f" It must match this grammar:\n{grammar}"
        parameters = {
            "type": "object",
            "properties": {"input": text},
            "required": ["input"],
            "additionalProperties": False,
        }
        return {"description": self.description, "parameters": parameters}


CallableTool: TypeAlias = FunctionTool | CustomTool


class Namespace(BaseModel):
    type: Literal["namespace"]
    name: ToolName
    description: str = ""
    tools: list[
        Annotated[CallableTool, Field(discriminator="type"), one_of("a tool", "function", "custom")]
    ] = Field(max_length=_MAX_TOOLS)


class HostedTool(BaseModel):
    type: Literal["hosted"] = "hosted"


def _mark_hosted(tool: object) -> object:
    """Replaces a tool that OpenAI would run itself with a `HostedTool`.

    Types are matched by prefix, because they have versions such as `web_search_preview`.
    """
    is_hosted = isinstance(tool, dict) and str(tool.get("type")).startswith(_HOSTED_TOOLS)
    return HostedTool() if is_hosted else tool


Tools: TypeAlias = Annotated[
    list[
        Annotated[
            CallableTool | Namespace | HostedTool,
            Field(discriminator="type"),
            one_of("a tool", "function", "custom", "namespace"),
            BeforeValidator(_mark_hosted),
        ]
    ],
    Field(max_length=_MAX_TOOLS),
]


class ChosenTool(ChosenFunction):
    type: Literal["function", "custom"]
    namespace: ToolName | None = None


def function_name(namespace: str | None, name: str) -> str:
    """Returns the function name under which the model sees a tool.

    It depends on no other tool, so earlier calls in the conversation keep their names.
    """
    if namespace in (None, "", _DEFAULT_NAMESPACE):
        return name
    joined = f"{namespace}__{name}"
    if len(joined) <= _MAX_NAME_LENGTH:
        return joined
    digest = hashlib.sha256(ascii(joined).encode()).hexdigest()[:8]
    return f"{digest}_{joined[9 - _MAX_NAME_LENGTH :]}"


class OfferedTools:
    """The functions that the model is offered, and the tool that each one stands for."""

    def __init__(self, tools: Iterable[CallableTool | Namespace | HostedTool]) -> None:
        self.by_name: dict[str, tuple[str | None, CallableTool]] = {}
        for tool in tools:
            if isinstance(tool, Namespace):
                for member in tool.tools:
                    self._add(tool.name, member)
            elif not isinstance(tool, HostedTool):
                self._add(None, tool)

    def functions(self) -> list[dict[str, Any]]:
        return [
            {"type": "function", "function": tool.function() | {"name": name}}
            for name, (_, tool) in self.by_name.items()
        ]

    def call_item(self, name: str, arguments: str) -> dict[str, Any]:
        """The fields of the output item for the model's call of a function."""
        namespace, tool = self.by_name.get(name, (None, None))
        item = {"name": tool.name if tool else name}
        if namespace:
            item["namespace"] = namespace
        if not isinstance(tool, CustomTool):
            return item | {"type": "function_call", "arguments": arguments}
        text = arguments  # if they are malformed, the tool itself tells the model so
        with suppress(ValueError, LookupError, TypeError):
            text = str(json.loads(arguments)["input"])
        return item | {"type": "custom_tool_call", "input": text}

    def _add(self, namespace: str | None, tool: CallableTool) -> None:
        """Adds a tool, replacing any earlier definition of it."""
        name = function_name(namespace, tool.name)
        if name in self.by_name and self.by_name[name][1].name != tool.name:
            message = f"Two tools are both {name!r} with their namespaces. Rename one."
            raise ApiError(400, "invalid_value", message, "tools")
        self.by_name[name] = namespace, tool
        if len(self.by_name) > _MAX_TOOLS:
            message = f"There are more than {_MAX_TOOLS:,} tools in all. Send fewer."
            raise ApiError(400, "invalid_value", message, "tools")
