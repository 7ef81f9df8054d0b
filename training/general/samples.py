"""Turns rows into training samples, varied at random so that no epoch repeats another."""

from __future__ import annotations

import random
import re
from dataclasses import replace
from itertools import groupby
from typing import Any

from orchestra_agents.forms.fields import FormField
from orchestra_agents.skills.descriptions import (
    field_slot,
    line_slot,
    options_of,
    tool_slot,
    tool_words,
)
from orchestra_agents.skills.readers import IndexedText
from orchestra_agents.text.words import first_words, terms
from orchestra_engine.slots import DescribedSample, MatchingSample, Value
from training.general.rows import FormRow, LineRow, ToolRow, field_of

UNDESCRIBED = 0.12
"""The share of forms whose fields have only names."""
BARE = 0.06
"""The share of forms whose slots have no description and take one position, as in taught skills."""
SWAPPED = 0.25
WITHHELD = 0.1
"""The share of requests whose right tool is not offered."""


def sample_of(row: FormRow | ToolRow | LineRow, draw: random.Random) -> DescribedSample:
    if isinstance(row, FormRow):
        return _form(_varied(row, draw), draw)
    return _tool(row, draw) if isinstance(row, ToolRow) else _lines(row, draw)


def tool_matching(
    written: list[ToolRow], public: list[ToolRow], draw: random.Random
) -> list[MatchingSample]:
    """Builds one sample per tool catalogue, adding a few unrelated tools and their requests."""
    catalogues = [[*rows] for _, rows in groupby(written, key=lambda row: row.tools)]
    samples = []
    for rows in draw.sample(catalogues, len(catalogues)):
        distractors = [*draw.sample(public, 2), *draw.sample(written, 4)]
        distractors = [row for row in distractors if row.right and row.tools != rows[0].tools]
        tools = {row.right: row.tools[row.right] for row in distractors if row.right} | rows[
            0
        ].tools
        queries = {
            row.request: [[*tools].index(row.right)] if row.right else []
            for row in [*rows, *distractors]
        }
        samples.append(MatchingSample([tool_words(*tool) for tool in tools.items()], queries))
    return samples


def line_matching(rows: list[LineRow]) -> list[MatchingSample]:
    """Builds one sample per text, which matches its questions to its lines."""
    return [
        MatchingSample(
            [line.strip() for line in lines], {row.question: sorted(row.right) for row in own}
        )
        for lines, own in groupby(rows, key=lambda row: row.lines)
    ]


def _form(row: FormRow, draw: random.Random) -> DescribedSample:
    names = draw.sample(sorted(row.fields), len(row.fields))
    names = names[: draw.randint(1, len(names))] if names and draw.random() < 0.15 else names
    style, passage, slots, answers = draw.random(), IndexedText(row.text), [], {}
    for name in names:
        kind, about, *options = row.fields[name]
        about = about if style > UNDESCRIBED + BARE else ""
        field = field_of(name, kind, about, *draw.sample(options, len(options)))
        if (right := _right(passage, field, row.values.get(name), bool(row.tool))) is not None:
            slot = field_slot(field, row.tool)
            answers[len(slots)] = right
            slots.append(replace(slot, description="") if style < BARE else slot)
    return DescribedSample(row.text, answers, slots)


def _right(passage: IndexedText, field: FormField, value: Any, is_call: bool) -> list[Value] | None:
    """Returns a field's correct spans or option indices, or None if its label cannot be found."""
    options = options_of(field)
    if field.kind == "flag" and not value and not is_call:
        return [0, 2]  # a form's labels do not tell "no" from "not stated"
    if field.kind != "list":
        if value in options:
            return [options.index(value)]
        return [*passage.places(value)] or None if isinstance(value, str) else None
    if options:
        return [at for at, option in enumerate(options) if option in (value or ())]
    places = [passage.places(item) for item in value or ()]
    return sorted({place for each in places for place in each}) if all(places) else None


def _varied(row: FormRow, draw: random.Random) -> FormRow:
    """Returns a randomly varied copy of the row, with its text and labels changed together.

    Some values are swapped for those of other texts for the same form, long numbers get random
    digits, and a few rows are lowercased.
    """
    text, values = row.text, dict(row.values)
    for name, value in row.values.items():
        is_alone = sum(str(value) in str(other) for other in values.values()) == 1
        if not (row.fields.get(name, [""])[0] == "string" and is_alone and len(str(value)) > 3):
            continue
        if others := [each[name] for each in row.siblings if isinstance(each.get(name), str)]:
            new = draw.choice(others)
            if draw.random() < SWAPPED and text.count(value) == 1 and new not in text:
                text, values[name] = text.replace(value, new), new
    digits = dict(zip("123456789", draw.sample("123456789", 9), strict=True))
    is_lower = draw.random() < 0.07

    def change(words: str) -> str:
        words = re.sub(
            r"(?<!\d)(?!19|20)\d{4,}", lambda m: m[0].translate(str.maketrans(digits)), words
        )
        return words.lower() if is_lower else words

    for name, value in values.items():
        if name in row.fields and row.fields[name][0] not in ("enum", "enums", "boolean"):
            values[name] = [*map(change, value)] if isinstance(value, list) else change(str(value))
    return replace(row, text=change(text), values=values)


def _tool(row: ToolRow, draw: random.Random) -> DescribedSample:
    """Builds a sample that chooses among a few of the row's tools.

    The distractors are mostly tools that share words with the request, as a search would return.
    """
    asked = set(terms(row.request))

    def likeness(name: str) -> float:
        return len(asked & set(terms(f"{name} {row.tools[name]}"))) + 2 * draw.random()

    names = sorted((name for name in row.tools if name != row.right), key=likeness, reverse=True)
    names = names[: draw.choice([0, 1, 2, 3, 3, 4, 4, 5, 7]) + (row.right is None)]
    if row.right and not (names and draw.random() < WITHHELD):
        names.append(row.right)
    draw.shuffle(names)
    slot = tool_slot([(name, first_words(row.tools[name], 24)) for name in names])
    right = names.index(row.right) + 1 if row.right in names else 0
    return DescribedSample(row.request, {0: [right]}, [slot])


def _lines(row: LineRow, draw: random.Random) -> DescribedSample:
    size = draw.randint(5, 10)
    first = draw.randint(0, max(len(row.lines) - size, 0))
    kept = sorted({*range(first, min(first + size, len(row.lines))), *row.right})
    answers = {index: [0] * (at in row.right) for index, at in enumerate(kept)}
    return DescribedSample(row.question, answers, [line_slot(row.lines[at]) for at in kept])
