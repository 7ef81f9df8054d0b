from functools import partial
from typing import Literal

import pytest

from orchestra import InputError
from orchestra.tools import Tool, ToolCatalog, as_tool

pytestmark = pytest.mark.anyio

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FIELDS = {"name": "weather", "description": "The forecast."}


def forecast(city: str, /, days: int = 1, *, schema: Literal["c", "f"] = "c") -> str:
    """Get the forecast.

    Args:
        city: Where.
    """
    return f"{city} {days!r} {schema}"


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {**FIELDS, "parameters": SCHEMA}},
        {"type": "function", **FIELDS, "parameters": SCHEMA, "strict": True},
        {**FIELDS, "input_schema": SCHEMA},
        {**FIELDS, "inputSchema": SCHEMA},
    ],
)
def test_every_dialect_gives_the_same_tool(definition):
    tool = as_tool(definition)
    assert tool == Tool("weather", "The forecast.", SCHEMA)
    assert as_tool(tool.to_openai()) == as_tool(tool.to_anthropic()) == tool


async def test_a_function_gives_its_schema_and_can_be_called():
    tool = as_tool(forecast)
    assert (tool.description, tool.required) == ("Get the forecast.", ["city"])
    assert tool.properties["city"] == {"type": "string", "description": "Where."}
    assert await tool.call({"city": "Oslo", "days": "3"}) == "Oslo 3 c"
    with pytest.raises(InputError, match="city: Field required"):
        await tool.call({})
    assert list(as_tool(partial(forecast, schema="f")).properties) == ["city", "days"]


async def test_a_definition_cannot_be_called():
    with pytest.raises(InputError, match="only a definition"):
        await Tool("weather").call({})


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ("weather", "Give a list"),
        ([3], "not a tool"),
        ([{"description": "x"}], "no name"),
        ([{"name": 3}], "name is 3"),
        ([{"name": "a", "description": ["x"]}], "description of 'a'"),
        ([{"name": "a", "parameters": {"required": "city"}}], "parameters of 'a'"),
        ([{"name": "a"}, {"name": "a", "description": "Other."}], "Two different tools"),
    ],
)
def test_wrong_tools_are_refused(tools, message):
    with pytest.raises(InputError, match=message):
        ToolCatalog(tools)
