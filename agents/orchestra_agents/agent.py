"""An agent: a named async function from a typed input to a typed output."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, Generic, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError

from orchestra_agents.context import Context
from orchestra_engine.errors import InputError

In = TypeVar("In")
Out = TypeVar("Out")


class Agent(ABC, Generic[In, Out]):
    """A named async function from a typed input to a typed output.

    Subclass it and write `run`, or decorate a function with `@agent`.
    """

    name: str
    description: str = ""

    @abstractmethod
    async def run(self, ctx: Context, input: In, /) -> Out: ...

    @cached_property
    def input_adapter(self) -> TypeAdapter[In]:
        function = self._signature_source()
        parameter = list(inspect.signature(function).parameters)[1]
        return TypeAdapter(get_type_hints(function).get(parameter, Any))

    @cached_property
    def output_adapter(self) -> TypeAdapter[Out]:
        return TypeAdapter(get_type_hints(self._signature_source()).get("return", Any))

    def parse(self, data: object) -> In:
        """Validates decoded JSON as this agent's input. An integer field also accepts 12.0."""
        try:
            return self.input_adapter.validate_python(data)
        except ValidationError as error:
            if isinstance(data, dict) and (whole := _whole_numbers(data, error)):
                return self.parse(data | whole)
            # Where a string would do too, it is no news that an object is not one.
            found = error.errors()
            found = [e for e in found if (e["loc"], e["input"]) != (("str",), data)] or found
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc'])) or 'input'}: {fault['msg']}"
                for fault in found[:3]
            )
            raise InputError(f"The input of {self.name} is wrong. {faults}") from error

    def dump(self, output: Out) -> Any:
        """Converts this agent's output to data that `json.dumps` accepts."""
        return self.output_adapter.dump_python(output, mode="json")

    def _signature_source(self) -> Callable[..., Any]:
        return self.run


class FunctionAgent(Agent[In, Out]):
    def __init__(self, function: Callable[[Context, In], Awaitable[Out]]) -> None:
        self.function = function
        self.name = function.__name__
        self.description = inspect.getdoc(function) or ""

    async def run(self, ctx: Context, input: In, /) -> Out:
        return await self.function(ctx, input)

    def _signature_source(self) -> Callable[..., Any]:
        return self.function


def _whole_numbers(data: dict[Any, Any], error: ValidationError) -> dict[Any, int]:
    refused = {fault["loc"] for fault in error.errors() if fault["type"] == "int_type"}
    return {
        name: int(value)
        for name, value in data.items()
        if (name,) in refused and isinstance(value, float) and value.is_integer()
    }


def agent(function: Callable[[Context, In], Awaitable[Out]]) -> Agent[In, Out]:
    """Make an agent of `async def name(ctx, input)`. Its docstring is the description."""
    return FunctionAgent(function)
