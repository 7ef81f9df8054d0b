"""Defines the row types that all the training data shares, and reads the rows in `data/`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestra_agents.forms.fields import FormField

DATA = Path(__file__).with_name("data")
ALL = slice(None)
HELD_OUT = 10
"""Every tenth group is kept out of training, for calibration."""

Fields = dict[str, list[str]]
"""Maps each field's name to its kind, its description, and any options."""


@dataclass(frozen=True)
class FormRow:
    text: str
    fields: Fields
    values: dict[str, Any]
    """Each field's label: words from the text, options or a boolean.

    A field that is left out has no value in the text.
    """
    tool: str = ""
    """The tool whose arguments these are, if any."""
    siblings: tuple[dict[str, Any], ...] = ()
    """The values of other texts for the same form."""


@dataclass(frozen=True)
class ToolRow:
    request: str
    tools: dict[str, str]
    right: str | None


@dataclass(frozen=True)
class LineRow:
    question: str
    lines: list[str]
    right: set[int]


def schema_of(kind: str, description: str, *options: str) -> dict[str, Any]:
    schemas: dict[str, dict[str, Any]] = {
        "date": {"type": "string", "format": "date"},
        "time": {"type": "string", "format": "time"},
        "enum": {"enum": [*options]},
        "enums": {"type": "array", "items": {"enum": [*options]}},
        "strings": {"type": "array", "items": {"type": "string"}},
    }
    return {**schemas.get(kind, {"type": kind}), "description": description}


def field_of(name: str, kind: str, description: str, *options: str) -> FormField:
    return FormField.of(name, schema_of(kind, description, *options), {}, is_required=False)


def groups(pattern: str, part: slice, held_out: bool) -> list[dict[str, Any]]:
    """Reads the held-out or the training groups, one per line, from the files matching `pattern`.

    `part` slices each file's lines before they are split into those two sets.
    """
    return [
        json.loads(line)
        for path in sorted(DATA.glob(pattern))
        for number, line in [*enumerate(path.read_text(encoding="utf-8").split("\n")[:-1])][part]
        if (number % HELD_OUT == 0) == held_out
    ]


def written_forms(part: slice = ALL, kind: str = "*", *, held_out: bool = False) -> list[FormRow]:
    return [
        FormRow(text, group["fields"], values, siblings=tuple(row[1] for row in group["rows"]))
        for group in groups(f"forms-{kind}.jsonl", part, held_out)
        for text, values in group["rows"]
    ]


def written_arguments(part: slice = ALL, *, held_out: bool = False) -> list[FormRow]:
    return [
        FormRow(request, fields, dict(*values), tool)
        for group in groups("tools*.jsonl", part, held_out)
        for request, tool, *values in group["rows"]
        if tool and (fields := group["tools"][tool][1])
    ]


def written_tools(part: slice = ALL, *, held_out: bool = False) -> list[ToolRow]:
    return [
        ToolRow(request, {name: about for name, (about, _) in group["tools"].items()}, tool)
        for group in groups("tools*.jsonl", part, held_out)
        for request, tool, *_ in group["rows"]
    ]


def written_lines(part: slice = ALL, *, held_out: bool = False) -> list[LineRow]:
    rows = []
    for group in groups("lines*.jsonl", part, held_out):
        lines = [line for line in group["text"].splitlines() if line.strip()]
        for question, answers in group["rows"]:
            right = {at for at, line in enumerate(lines) if any(each in line for each in answers)}
            rows.append(LineRow(question, lines, right))
    return rows
