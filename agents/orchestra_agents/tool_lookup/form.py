"""The form that a small model fills in to give a tool's arguments.

Each parameter's description and name are pinned just before its value, so the model writes only
values. A number can only be one that the request gives, and any value can be `null`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from orchestra_agents.tool_lookup.numbers import find_numbers
from orchestra_agents.tool_lookup.schemas import alternatives
from orchestra_agents.tool_lookup.tool import Tool, properties_of
from orchestra_engine.request import Message, Regex, Request

MAX_DEPTH = 4
MAX_NOTE_CHARACTERS = 200
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\nt])+"'

INSTRUCTION = "Fill in the function's arguments from the request. Copy each value from the request."


def _example(
    name: str, description: str, query: str, *parameters: tuple[str, str, str, Any]
) -> list[Message]:
    properties = {key: {"type": kind, "description": note} for key, kind, note, _ in parameters}
    tool = Tool(name, description, {"properties": properties})
    answer = "\n".join(
        _label(key, properties[key]) + json.dumps(value) for key, _, _, value in parameters
    )
    return [_question(query, tool), {"role": "assistant", "content": answer}]


def form_request(query: str, tool: Tool) -> Request:
    numbers = sorted({value for mention in find_numbers(query) for value in mention})
    lines = [
        _literal(_label(name, schema)) + _either([_value(schema, numbers, tool, 0), "null"])
        for name, schema in tool.properties.items()
    ]
    pattern = r"\n".join(lines)
    labels = sum(len(_label(name, schema)) for name, schema in tool.properties.items())
    return Request(
        messages=[*_EXAMPLES, _question(query, tool)],
        format=Regex(pattern),
        max_tokens=labels + len(query) + 16 * len(lines),
    )


def read_form(text: str, tool: Tool) -> dict[str, Any]:
    """The values of a filled form. One that was cut short gives those before the cut."""
    values = {}
    for (name, schema), line in zip(tool.properties.items(), text.split("\n")[1::2], strict=False):
        try:
            values[name] = json.loads(line[len(_label(name, schema).partition("\n")[2]) :])
        except ValueError:
            break
    return values


def _question(query: str, tool: Tool) -> Message:
    signature = f"{tool.name}({', '.join(tool.properties)})"
    content = f"Function: {signature}\n{_one_line(tool.description)}\nRequest: {query}"
    return {"role": "user", "content": content}


def _label(name: str, schema: Mapping[str, Any]) -> str:
    note = _one_line(str(schema.get("description") or name))
    if isinstance(schema.get("enum"), list):
        note += f" One of: {_one_line(', '.join(map(str, schema['enum'])))}"
    return f"# {note}\n{_one_line(name)} = "


def _one_line(text: str) -> str:
    return " ".join(text.split())[:MAX_NOTE_CHARACTERS]


def _value(schema: Any, numbers: list[Decimal], tool: Tool, depth: int) -> str:
    """A pattern for the JSON values of a schema; empty if the request can give none."""
    if depth > MAX_DEPTH:
        return ""
    return _either(_typed(option, numbers, tool, depth) for option in alternatives(schema, tool))


def _typed(schema: Mapping[str, Any], numbers: list[Decimal], tool: Tool, depth: int) -> str:
    def inner(schema: Any) -> str:
        return _value(schema, numbers, tool, depth + 1)

    if isinstance(schema.get("enum"), list):
        return _either(_literal(json.dumps(item, ensure_ascii=False)) for item in schema["enum"])
    match schema["type"]:
        case "string":
            return _STRING
        case "boolean":
            return "(?:true|false)"
        case "integer" | "number" as kind:
            usable = [number for number in numbers if kind == "number" or number == int(number)]
            return _either(_literal(f"{number.normalize():f}") for number in usable)
        case "array":
            item = inner(schema.get("items"))
            return item and rf"\[{item}(?:, {item})*\]"
        case "object" if properties := properties_of(schema):
            members = [
                _literal(f"{json.dumps(name)}: ") + _either([inner(member), "null"])
                for name, member in properties.items()
            ]
            return rf"\{{{', '.join(members)}\}}"
        case "object":
            value = inner(schema.get("additionalProperties"))
            return value and rf"\{{{_STRING}: {value}(?:, {_STRING}: {value})*\}}"
    return ""


def _either(patterns: Iterable[str]) -> str:
    choices = "|".join(dict.fromkeys(pattern for pattern in patterns if pattern))
    return choices and f"(?:{choices})"


def _literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text).replace("\n", r"\n")


_EXAMPLES: list[Message] = [
    {"role": "system", "content": f"{INSTRUCTION} Write null for a value that it does not give."},
    *_example(
        "ship_parcel",
        "Book the delivery of a parcel.",
        "Send a 2.5 kg box of tiles to Porto from my shop in Lyon, with tracking.",
        ("origin", "string", "The city that the parcel leaves from.", "Lyon"),
        ("destination", "string", "The city to deliver to.", "Porto"),
        ("weight", "number", "The weight in kilograms.", 2.5),
        ("tracking", "boolean", "Whether to track the parcel. Default is false.", True),
        ("carrier", "string", "The preferred carrier.", None),
    ),
    *_example(
        "savings.project",
        "Project the growth of a savings account.",
        "At 4% a year, what will my $12,000 be worth?",
        ("deposit", "integer", "The amount at the start.", 12000),
        ("rate", "number", "The yearly interest rate, as a decimal.", 0.04),
        ("years", "integer", "The number of years.", None),
    ),
    *_example(
        "find_podcasts",
        "Search for podcast episodes.",
        "Find three gardening podcasts that cover roses and compost.",
        ("genre", "string", "The genre of the podcast.", "gardening"),
        ("topics", "array", "The topics to cover.", ["roses", "compost"]),
        ("host", "string", "The name of the host.", None),
        ("limit", "integer", "The number of results. Default is 10.", 3),
    ),
]
