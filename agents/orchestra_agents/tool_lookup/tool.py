"""A tool, made from a Python function or from OpenAI, Anthropic or MCP JSON."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Annotated, Any, TypeAlias, get_type_hints

import anyio.to_thread
import docstring_parser
from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic_core import to_json

from orchestra_agents.context import Context
from orchestra_engine.errors import InputError

MAX_NAME_CHARACTERS = 256
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")

ApprovalRule: TypeAlias = bool | Callable[..., bool | Awaitable[bool]]
"""Whether a call waits for a person. A function takes any of the arguments by name, and `ctx`."""


@dataclass(frozen=True)
class Tool:
    """A tool's definition, and the code that runs it if there is any. Make one with `as_tool`."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] = field(
        default_factory=lambda: {"type": "object", "properties": {}}
    )
    """A JSON Schema of the arguments."""
    server: str | None = None
    """The MCP server that offers it. Its name is then `SERVER__NAME`."""
    handler: Callable[..., Awaitable[Any]] | None = field(default=None, repr=False, compare=False)
    """Takes the arguments, and then the `Context` if `takes_context`."""
    _: KW_ONLY
    approval: ApprovalRule = field(default=False, repr=False, compare=False)
    takes_context: bool = field(default=False, repr=False, compare=False)
    parse: Callable[[Mapping[str, Any]], dict[str, Any]] | None = field(
        default=None, repr=False, compare=False
    )
    """Gives the arguments as a function would get them, or refuses them."""
    restore: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)
    """Converts a result that was stored as JSON back to its type."""
    is_agent: bool = field(default=False, repr=False, compare=False)
    """Whether it acts only through the `Context`, so that running it again is safe."""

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
        if not isinstance(self.approval, bool):
            self._check_rule(self.approval)

    def _check_rule(self, rule: object) -> None:
        if not callable(rule):
            raise InputError(
                f"The approval of {self.name!r} is {rule!r:.60}. "
                "Give True, or a function of the tool's arguments."
            )
        for name, parameter in inspect.signature(rule).parameters.items():
            is_needed = parameter.default is parameter.empty
            is_named = parameter.kind is not parameter.VAR_KEYWORD
            if is_needed and is_named and name != "ctx" and name not in self.properties:
                raise InputError(
                    f"The approval of {self.name!r} takes {name!r}, which the tool does not. "
                    f"Choose from {', '.join([*self.properties, 'ctx'])}."
                )

    @property
    def own_name(self) -> str:
        """The tool's name without its server's prefix."""
        return self.name.removeprefix(f"{self.server}__") if self.server else self.name

    @property
    def properties(self) -> dict[str, Mapping[str, Any]]:
        """Each parameter's schema."""
        return properties_of(self.parameters)

    @property
    def required(self) -> list[str]:
        return list(self.parameters.get("required") or [])

    async def call(self, arguments: Mapping[str, Any], ctx: Context | None = None) -> Any:
        """Run the function or MCP tool behind this definition. Sync code runs in a thread.

        A pipeline uses `ctx.call`, which also asks for an approval and keeps the result.
        """
        if self.handler is None:
            raise InputError(
                f"The tool {self.name!r} is only a definition and cannot be called. "
                "Make it from a function or from a connected MCP client."
            )
        if ctx is None and (self.takes_context or self.approval):
            raise InputError(
                f"The tool {self.name!r} needs a run, for its approval or its ctx. "
                "Call it with `await ctx.call(tool, ...)`."
            )
        return await (
            self.handler(arguments, ctx) if self.takes_context else self.handler(arguments)
        )

    def to_openai(self) -> dict[str, Any]:
        """Returns the definition in the Chat Completions format."""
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


def as_tool(source: ToolLike, *, approval: ApprovalRule | None = None) -> Tool:
    """Makes a tool from a function, or from Chat Completions, Responses, Anthropic or MCP JSON.

    With `approval`, a call pauses its run until a person decides.
    """
    if approval is not None:
        return replace(as_tool(source), approval=approval)
    if isinstance(source, Tool):
        return source
    if isinstance(source, Mapping):
        return _from_json(source)
    if callable(source):
        return _from_function(source)
    raise InputError(f"{source!r:.60} is not a tool. Give a function or a JSON tool definition.")


def tool_of(source: ToolLike) -> Tool:
    """A cached `as_tool`, since reading a function's signature takes about a millisecond."""
    is_function = callable(source) and isinstance(source, Hashable)
    return _cached_tool(source) if is_function else as_tool(source)


_cached_tool = lru_cache(maxsize=256)(as_tool)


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
        contexts = [p for p in parameters if _is_context(p.name, hints)]
        in_order, parameters = parameters, [p for p in parameters if p not in contexts]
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

    def parse(arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            values = [value for _, value in model.model_validate(arguments)]
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()
            )
            raise InputError(f"The arguments of {name} are wrong. {faults}") from error
        return {p.name: value for p, value in zip(parameters, values, strict=True)}

    @cache
    def result_adapter() -> TypeAdapter[Any]:
        return TypeAdapter(original if inspect.isclass(original) else hints.get("return", Any))

    def restore(result: Any) -> Any:
        try:
            return result_adapter().validate_json(to_json(result))
        except (ValidationError, PydanticUserError) as error:
            raise InputError(
                f"{name} has run, but its result does not fit its return annotation. "
                "Annotate it with the type that it returns."
            ) from error

    async def handler(arguments: Mapping[str, Any], ctx: Context | None = None) -> Any:
        values = parse(arguments) | {p.name: ctx for p in contexts}
        given = [(p, values[p.name]) for p in in_order]
        call = partial(
            function,
            *(value for p, value in given if p.kind is p.POSITIONAL_ONLY),
            **{p.name: value for p, value in given if p.kind is not p.POSITIONAL_ONLY},
        )
        is_async = inspect.iscoroutinefunction(function)
        result = call() if is_async else await anyio.to_thread.run_sync(call)
        return await result if inspect.isawaitable(result) else result

    return Tool(
        name,
        (docstring.description or "").strip(),
        schema,
        handler=handler,
        takes_context=bool(contexts),
        parse=parse,
        restore=restore,
    )


def _is_context(name: str, hints: Mapping[str, Any]) -> bool:
    return hints[name] is Context if name in hints else name == "ctx"
