"""The ways in which a text is read for a form. Each errs differently, so agreement counts."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestra_agents.context import Context, Tier
from orchestra_agents.forms.calls import Filling, fill_by_call
from orchestra_agents.forms.fields import FormField
from orchestra_agents.text.words import Span, spell_out

POINTER = "deepset/tinyroberta-squad2"
"""An encoder that points at the answer to a question, or finds none."""
_MAX_ANSWERS = 8
_LONGEST_ANSWER = 50  # tokens
_NOT_SHOWN = ("title", "default", "examples", "uniqueItems")


@dataclass(frozen=True)
class Pointing:
    places: list[tuple[Span, float]]
    """Each with its probability, given that the text has an answer."""
    absence: float
    """The probability that it has none."""


async def read_freely(ctx: Context, text: str, fields: list[FormField], tier: Tier) -> Filling:
    """In the form's order, leaving out what the model finds absent."""
    schema = _schema(fields, [field.name for field in fields if not field.may_be_absent])
    about = "Record the details that the text states."
    return await fill_by_call(ctx, text, "record", about, schema, tier)


async def read_forced(ctx: Context, text: str, fields: list[FormField], tier: Tier) -> Filling:
    """Backwards, with a value for every field. For an absent one, the model makes something up."""
    schema = _schema(fields[::-1], [field.name for field in fields[::-1]])
    about = "Extract fields from a text, in its exact words."
    return await fill_by_call(ctx, text, "extract_fields", about, schema, tier)


async def point(ctx: Context, text: str, fields: list[FormField]) -> dict[str, Pointing]:
    """Empty where encoders are off."""
    encoder = await ctx.encoder(POINTER) if fields else None
    if encoder is None:
        return {}
    answers = await encoder.point([(_question(field), text) for field in fields])
    return {
        field.name: _pointing(text, offsets, logits)
        for field, (offsets, logits) in zip(fields, answers, strict=True)
        if len(offsets) > 1
    }


def _schema(fields: list[FormField], required: list[str]) -> dict[str, Any]:
    properties = {
        field.name: {key: value for key, value in field.schema.items() if key not in _NOT_SHOWN}
        for field in fields
    }
    schema = {"type": "object", "properties": properties, "required": required}
    if "$ref" in str(properties):
        root = fields[0].root
        schema |= {key: root[key] for key in ("$defs", "definitions") if key in root}
    return schema


def _question(field: FormField) -> str:
    about = re.split(r"[,:]|\.(?:\s|$)", field.description)[0][:200] or spell_out(field.name)
    if re.match(r"(?:who|what|when|where|how|which)\b", about, re.IGNORECASE):
        return f"{about[0].upper()}{about[1:].rstrip('?')}?"
    about = about if about[:2].isupper() else about[:1].lower() + about[1:]
    return f"What is the {about.removeprefix('the ')}?"


def _pointing(text: str, offsets: list[tuple[int, int]], logits: Any) -> Pointing:
    starts, ends = np.exp(logits.astype(np.float64) - logits.max(axis=0)).T
    weights = np.tril(np.triu(np.outer(starts[1:], ends[1:])), _LONGEST_ANSWER)  # [first, last]
    total, none = float(weights.sum()), float(starts[0] * ends[0])
    places = []
    for index in np.argsort(-weights, axis=None)[:_MAX_ANSWERS].tolist():
        first, last = divmod(index, len(weights))
        start, end = offsets[first + 1][0], offsets[last + 1][1]
        if words := text[start:end].strip():
            start = text.index(words, start)
            places.append((Span(words, start, start + len(words)), weights[first, last] / total))
    return Pointing(places, none / (none + total))
