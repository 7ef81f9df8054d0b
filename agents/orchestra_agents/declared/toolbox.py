"""The functions and agents that a model may call, and what it is told when it does."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

from orchestra_agents.agent import Agent
from orchestra_agents.context import Context, DeniedError, LimitError
from orchestra_agents.forms.outputs import as_object, as_text
from orchestra_agents.tool_lookup.tool import Tool, as_tool
from orchestra_agents.validator import Validator, ValidatorInput
from orchestra_engine.completion import ToolCall
from orchestra_engine.errors import InputError

Callee: TypeAlias = Tool | Callable[..., Any] | Agent[Any, Any]

_FIELD = "input"
_MAX_ERROR_CHARACTERS = 2000


class Callees:
    def __init__(self, callees: Iterable[Callee]) -> None:
        self.tools: dict[str, Tool] = {}
        self._runnable: dict[str, Tool] = {}
        for callee in callees:
            tool = _definition_of(callee) if isinstance(callee, Agent) else as_tool(callee)
            if tool.handler is None and not isinstance(callee, Agent):
                raise InputError(
                    f"The tool {tool.name!r} is only a definition, which cannot be run. "
                    "Give a function, an agent, or a Tool with a handler."
                )
            name = re.sub(r"[^A-Za-z0-9_-]", "_", tool.name)[:64]  # all that providers accept
            if name in self.tools:
                raise InputError(f"Two tools are named {name!r}. Rename one of them.")
            self.tools[name] = replace(tool, name=name)
            self._runnable[name] = _runnable(self.tools[name], callee)

    def __contains__(self, name: str) -> bool:
        return name in self.tools

    async def result_of(self, ctx: Context, call: ToolCall) -> tuple[str, bool]:
        """Runs a tool call. Returns the text that the model sees, and whether the call worked."""
        try:
            arguments = arguments_of(call)
            if arguments is None or call.name not in self:
                self._refuse(ctx, call)
            text, edits = await ctx.call_tool(self._runnable[call.name], arguments, call.id)
        except LimitError:
            raise
        except Exception as error:
            is_ours = isinstance(error, InputError | DeniedError)
            kind = "" if is_ours else f"{type(error).__name__}: "
            return f"Error: {kind}{error}"[:_MAX_ERROR_CHARACTERS], False
        return (
            f"[A person changed the arguments: {as_text(edits)}]\n{text}" if edits else text,
            True,
        )

    def _refuse(self, ctx: Context, call: ToolCall) -> NoReturn:
        # A name that the model made up is content, and stays out of the trace.
        with ctx.tool(call.name if call.name in self else "unknown", call_id=call.id):
            ctx.capture(input=call.arguments)
            if call.name not in self:
                raise InputError(f"There is no tool {call.name!r}. Call one of the tools offered.")
            raise InputError(
                f"The arguments are not a JSON object: {call.arguments[:200]}. Call it again."
            )


def _runnable(tool: Tool, callee: Callee) -> Tool:
    """Wraps a tool so that its arguments are validated and its result is returned as text."""

    async def run(arguments: Mapping[str, Any], ctx: Context) -> object:
        if isinstance(callee, Agent):
            data = arguments.get(_FIELD) if _takes_one_value(callee) else arguments
            return callee.dump(await ctx.run(callee, callee.parse(data), history=False))
        if tool.parse is None:  # a function checks its own arguments, but a handler may not
            task = ValidatorInput.model_validate({"value": arguments, "schema": tool.parameters})
            validation = await ctx.run(Validator(), task)
            if validation.verdict == "fail":
                faults = " ".join(reason.message for reason in validation.reasons[:5])
                raise InputError(f"The arguments of {tool.name} are wrong. {faults}")
        try:
            return await tool.call(arguments, ctx)
        except SystemExit as error:  # as a wrapped command-line program does on a bad argument
            raise RuntimeError(f"The tool exited with status {error.code}.") from error

    async def handler(arguments: Mapping[str, Any], ctx: Context) -> str:
        return as_text(await run(arguments, ctx)) or "(no output)"

    return replace(tool, handler=handler, takes_context=True, is_agent=isinstance(callee, Agent))


def arguments_of(call: ToolCall) -> Mapping[str, Any] | None:
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def _definition_of(agent: Agent[Any, Any]) -> Tool:
    schema = _input_schema(agent)
    parameters = as_object(schema, _FIELD) if _takes_one_value(agent) else schema
    return Tool(agent.name, agent.description, parameters)


def _takes_one_value(agent: Agent[Any, Any]) -> bool:
    return "properties" not in _input_schema(agent)


def _input_schema(agent: Agent[Any, Any]) -> dict[str, Any]:
    """Returns an agent's input schema.

    For a union such as `str | SummarizerInput`, it returns the schema of the object member.
    """
    schema = agent.input_adapter.json_schema()
    named = [branch["$ref"] for branch in schema.get("anyOf", ()) if "$ref" in branch]
    if len(named) != 1 or "properties" not in schema["$defs"][name := named[0].split("/")[-1]]:
        return schema
    used = {
        key: definition
        for key, definition in schema["$defs"].items()
        if f'"#/$defs/{key}"' in json.dumps(schema["$defs"])
    }
    return {**schema["$defs"][name], **({"$defs": used} if used else {})}
