"""The form that a small model fills in to give a tool's arguments.

Each parameter's description and name are pinned just before its value, so the model writes only
values. A number or a choice can only be one that the request gives. The model may not write
`null`: allowed to, it does so for half of the values that are there. Whether a value was given
is decided afterwards, against the request.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from orchestra_agents.tool_lookup.grounding import Given
from orchestra_agents.tool_lookup.schemas import alternatives
from orchestra_agents.tool_lookup.tool import Tool, properties_of
from orchestra_engine.errors import InputError
from orchestra_engine.request import Message, Regex, Request

INSTRUCTION = "Fill in the function's arguments from the request. Copy each value from the request."
MAX_DEPTH = 4
MAX_SCHEMA_NODES = 2000
MAX_NOTE_CHARACTERS = 200
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\nt])+"'


class Form:
    def __init__(self, query: str, tool: Tool) -> None:
        self._query = query
        self._tool = tool
        self._given = Given(query)
        self._numbers = sorted({value for mention in self._given.numbers for value in mention})
        self._nodes = 0
        self.patterns = self._members(tool.parameters, 0)
        """Of the JSON values of each parameter that the request could give."""

    def request(self) -> Request:
        labels = {name: _label(name, self._tool.properties[name]) for name in self.patterns}
        lines = [_literal(label) + self.patterns[name] for name, label in labels.items()]
        return Request(
            messages=[*_EXAMPLES, _question(self._query, self._tool)],
            format=Regex(r"\n".join(lines) + r"\n?"),
            max_tokens=sum(len(label.encode()) + 16 for label in labels.values())
            + len(self._query.encode()),
        )

    def read(self, text: str) -> dict[str, Any]:
        """The values of a filled form. One that was cut short gives those before the cut."""
        values = {}
        for name, line in zip(self.patterns, text.split("\n")[1::2], strict=False):
            try:
                values[name] = json.loads(line.removeprefix(f"{_one_line(name)} = "))
            except ValueError:
                break
        return values

    def _members(self, schema: Mapping[str, Any], depth: int) -> dict[str, str]:
        patterns = {
            name: self._value(name, member, depth) for name, member in properties_of(schema).items()
        }
        return {name: pattern for name, pattern in patterns.items() if pattern}

    def _value(self, name: str, schema: Any, depth: int) -> str:
        """A pattern for the JSON values of a schema; empty if the request can give none."""
        if depth > MAX_DEPTH:
            return ""
        return _either(self._typed(name, kind, depth) for kind in alternatives(schema, self._tool))

    def _typed(self, name: str, schema: Mapping[str, Any], depth: int) -> str:
        self._nodes += 1
        if self._nodes > MAX_SCHEMA_NODES:
            raise InputError(
                f"The schema of {self._tool.name!r} unfolds into more than {MAX_SCHEMA_NODES:,} "
                "parts. Simplify it, or fill it in with a hosted model."
            )
        if isinstance(options := schema.get("enum"), list):
            named = [item for item in options if item is not None and self._given.mentions(item)]
            named = named or (options if len(options) == 1 else [])
            return _either(_literal(json.dumps(item, ensure_ascii=False)) for item in named)
        match schema["type"]:
            case "string":
                return _STRING
            case "boolean" if self._given.mentions_flag(name):
                return "(?:true|false)" if self._given.has_negation else "true"
            case "integer" | "number" as kind:
                usable = [n for n in self._numbers if kind == "number" or n == int(n)]
                return _either(_literal(f"{number.normalize():f}") for number in usable)
            case "array":
                item = self._value(name, schema.get("items"), depth + 1)
                return item and rf"\[{item}(?:, {item})*\]"
            case "object" if properties_of(schema):
                members = self._members(schema, depth + 1).items()
                body = ", ".join(_literal(f"{json.dumps(key)}: ") + value for key, value in members)
                return body and rf"\{{{body}\}}"
            case "object":
                value = self._value(name, schema.get("additionalProperties"), depth + 1)
                return value and rf"\{{{_STRING}: {value}(?:, {_STRING}: {value})*\}}"
        return ""


def form_request(query: str, tool: Tool) -> Request:
    return Form(query, tool).request()


def _question(query: str, tool: Tool) -> Message:
    signature = f"{tool.name}({', '.join(tool.properties)})"
    content = f"Function: {signature}\n{_one_line(tool.description)}\nRequest: {query}"
    return {"role": "user", "content": content}


def _label(name: str, schema: Mapping[str, Any]) -> str:
    return f"# {_one_line(str(schema.get('description') or name))}\n{_one_line(name)} = "


def _one_line(text: str) -> str:
    return " ".join(text.split())[:MAX_NOTE_CHARACTERS]


def _either(patterns: Iterable[str]) -> str:
    choices = "|".join(dict.fromkeys(pattern for pattern in patterns if pattern))
    return choices and f"(?:{choices})"


def _literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text).replace("\n", r"\n")


def _example(name: str, about: str, query: str, *fields: tuple[str, str, Any]) -> list[Message]:
    tool = Tool(
        name, about, {"properties": {key: {"description": note} for key, note, _ in fields}}
    )
    lines = [_label(key, tool.properties[key]) + json.dumps(value) for key, _, value in fields]
    return [_question(query, tool), {"role": "assistant", "content": "\n".join(lines)}]


_EXAMPLES: list[Message] = [
    {"role": "system", "content": INSTRUCTION},
    *_example(
        "ship_parcel",
        "Book the delivery of a parcel.",
        "Send a 2.5 kg box of tiles to Porto by express from my shop in Lyon, without tracking.",
        ("origin", "The city that the parcel leaves from.", "Lyon"),
        ("destination", "The city to deliver to.", "Porto"),
        ("weight", "The weight in kilograms.", 2.5),
        ("tracking", "Whether to track the parcel.", False),
        ("service", "The level of service. Default is 'standard'.", "express"),
        ("carrier", "The preferred carrier.", "unknown"),
    ),
    *_example(
        "savings.project",
        "Project the growth of a savings account.",
        "After 8 years at 4% a year, what will my $12,000 be worth?",
        ("deposit", "The amount at the start.", 12000),
        ("rate", "The yearly interest rate, as a decimal.", 0.04),
        ("bank", "The name of the bank.", "unknown"),
        ("years", "The number of years.", 8),
    ),
    *_example(
        "find_podcasts",
        "Search for podcast episodes.",
        "Find three gardening podcasts from last spring that cover roses and compost.",
        ("genre", "The genre of the podcast, e.g. comedy or news.", "gardening"),
        ("topics", "The topics to cover.", ["roses", "compost"]),
        ("period", "When the episodes came out.", "last spring"),
        ("limit", "The number of results. Default is 10.", 3),
    ),
]
