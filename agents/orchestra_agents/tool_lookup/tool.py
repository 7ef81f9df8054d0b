"""A tool, made from a Python function or from OpenAI, Anthropic or MCP JSON."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, TypeAlias, get_type_hints

import anyio.to_thread
import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from orchestra_engine.errors import InputError

MAX_NAME_CHARACTERS = 256
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(
        default_factory=lambda: {"type": "object", "properties": {}}
    )
    """A JSON Schema of the arguments."""
    server: str | None = None
    """The MCP server that offers it. Its name is then `SERVER__NAME`."""
    handler: Callable[[Mapping[str, Any]], Awaitable[Any]] | None = field(
        default=None, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and 0 < len(self.name.strip()) <= MAX_NAME_CHARACTERS):
            raise InputError(
                f"A tool's name is {self.name!r:.60}. "
                f"Give text of 1 to {MAX_NAME_CHARACTERS} characters."
            )
        if not isinstance(self.description, str):
            raise InputError(
                f"The description of {self.name!r} is {self.description!r:.60}. Give text."
            )
        if not (
            isinstance(self.parameters, Mapping)
            and isinstance(self.parameters.get("properties") or {}, Mapping)
            and isinstance(self.parameters.get("required") or [], list)
            and all(isinstance(name, str) for name in self.required)
        ):
            raise InputError(
                f"The parameters of {self.name!r} are {self.parameters!r:.60}. Give a JSON Schema "
                "whose `properties` is an object and whose `required` is a list of names."
            )

    @property
    def own_name(self) -> str:
        """Its name without its server's."""
        return self.name.removeprefix(f"{self.server}__") if self.server else self.name

    @property
    def properties(self) -> dict[str, Mapping[str, Any]]:
        """Each parameter's schema."""
        return properties_of(self.parameters)

    @property
    def required(self) -> list[str]:
        return list(self.parameters.get("required") or [])

    async def call(self, arguments: Mapping[str, Any]) -> Any:
        """Run the function or MCP tool behind this definition. Sync code runs in a thread."""
        if self.handler is None:
            raise InputError(
                f"The tool {self.name!r} is only a definition and cannot be called. "
                "Make it from a function or from a connected MCP client."
            )
        return await self.handler(arguments)

    def to_openai(self) -> dict[str, Any]:
        """The Chat Completions form."""
        function = {"name": self.name, "description": self.description}
        return {"type": "function", "function": {**function, "parameters": dict(self.parameters)}}

    def to_anthropic(self) -> dict[str, Any]:
        schema = dict(self.parameters)
        return {"name": self.name, "description": self.description, "input_schema": schema}


def properties_of(schema: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    properties = schema.get("properties")
    if not isinstance(properties, Mapping):
        return {}
    return {name: inner if isinstance(inner, Mapping) else {} for name, inner in properties.items()}


ToolLike: TypeAlias = Tool | Callable[..., Any] | Mapping[str, Any]


def as_tool(source: ToolLike) -> Tool:
    """A tool from a function, or from Chat Completions, Responses, Anthropic or MCP JSON."""
    if isinstance(source, Tool):
        return source
    if isinstance(source, Mapping):
        return _from_json(source)
    if callable(source):
        return _from_function(source)
    raise InputError(f"{source!r:.60} is not a tool. Give a function or a JSON tool definition.")


def _from_json(definition: Mapping[str, Any]) -> Tool:
    kind = definition.get("type")
    inner = definition.get("custom" if kind == "custom" else "function")
    fields = inner if isinstance(inner, Mapping) else definition
    # A provider's own tool, such as {"type": "web_search"}, has only its type for a name.
    name = fields.get("name", kind if kind not in ("function", "custom") else None)
    if name is None:
        raise InputError(f'The tool {definition!r:.60} has no name. Give it a "name".')
    schemas = [fields[key] for key in _SCHEMA_KEYS if fields.get(key)]
    return Tool(name, fields.get("description") or "", *schemas[:1])


def _from_function(function: Callable[..., Any]) -> Tool:
    original = inspect.unwrap(function.func if isinstance(function, partial) else function)
    name = getattr(original, "__name__", type(original).__name__)
    docstring = docstring_parser.parse(inspect.getdoc(original) or "")
    notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
    bound = function.keywords if isinstance(function, partial) else {}
    try:
        parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in bound
        ]
        annotated = original if inspect.isroutine(original) else type(original).__call__
        hints = get_type_hints(
            original if inspect.isclass(original) else annotated, None, None, True
        )
        # Aliases let a parameter be called `schema`, `json` or `_id`, which a field may not.
        fields: dict[str, Any] = {
            f"field_{index}": (
                Annotated[hints.get(parameter.name, Any), Field(alias=parameter.name)],
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for index, parameter in enumerate(parameters)
        }
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema()
    except (PydanticUserError, NameError, ValueError) as error:
        cause = re.split(r"\. |\n", str(error))[0]
        raise InputError(
            f"The parameters of {name} have no JSON Schema ({cause}). "
            "Annotate them with types that pydantic knows, defined at module level."
        ) from error
    del schema["title"]
    for key, entry in schema["properties"].items():
        entry.pop("title", None)
        if notes.get(key):
            entry.setdefault("description", notes[key])

    async def handler(arguments: Mapping[str, Any]) -> Any:
        try:
            values = [value for _, value in model.model_validate(arguments)]
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()
            )
            raise InputError(f"The arguments of {name} are wrong. {faults}") from error
        given = list(zip(parameters, values, strict=True))
        call = partial(
            function,
            *(value for p, value in given if p.kind is p.POSITIONAL_ONLY),
            **{p.name: value for p, value in given if p.kind is not p.POSITIONAL_ONLY},
        )
        is_async = inspect.iscoroutinefunction(function)
        result = call() if is_async else await anyio.to_thread.run_sync(call)
        return await result if inspect.isawaitable(result) else result

    return Tool(name, (docstring.description or "").strip(), schema, handler=handler)
