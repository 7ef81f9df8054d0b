"""Checks that each value of a record is in a text, and belongs to its own field there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from orchestra_agents.context import Context, Tier, off_loop
from orchestra_agents.extractor import Extractor, ExtractorInput
from orchestra_agents.extractor.agent import MAX_FIELDS, MAX_TEXT_CHARACTERS
from orchestra_agents.forms.anchors import Anchors, identity
from orchestra_agents.forms.fields import FormField, form_of
from orchestra_agents.validator import Validation
from orchestra_agents.validator.types import Reason

_WHOLE = "answer"


async def check_record(ctx: Context, source: str, record: object, author: Tier) -> Validation:
    """Validates a record against the text that it was extracted from.

    A value that is in the text may belong to another field, so it needs confirmation.

    For a small model, the extractor must agree and be sure. A capable model needs less: any
    agreeing reading, the field's name beside the value, or no other value of its kind.
    """
    data = to_jsonable_python(record, fallback=str)
    is_record = isinstance(data, dict)
    data = data if is_record else {_WHOLE: data}
    schema = _schema_of(record if is_record else None, data)
    form, anchors = form_of(schema), Anchors(source)
    is_capable = ctx.has_model(author) and not (await ctx.capabilities(author)).small

    def inspect() -> tuple[list[Reason], list[str]]:
        missing, unproven = [], []
        for name, value in data.items():
            leaves = [*_leaves(form.member(name), value)]
            missing += [fault for leaf in leaves for fault in _missing(anchors, *leaf)]
            if not (is_capable and all(_is_evident(anchors, *leaf) for leaf in leaves)):
                unproven.append(name)
        return missing, unproven

    reasons, unproven = await off_loop(len(source), inspect)
    can_read = 0 < len(form.members) <= MAX_FIELDS and len(source) <= MAX_TEXT_CHARACTERS
    if unproven and can_read and not reasons:
        task = ExtractorInput.model_validate({"text": source, "schema": schema})
        second = await ctx.run(Extractor(ask_capable=False), task)
        unproven = [
            name
            for name in unproven
            if identity(second.fields.get(name)) != identity(data[name])
            or (name in second.unsure and not is_capable)
        ]
    doubts = [
        Reason(check="field", verdict="unknown", message=f"Nothing confirms the value of {name}.")
        for name in unproven
    ]
    return Validation.of(reasons or doubts)


def _leaves(field: FormField, value: Any) -> Iterator[tuple[FormField, Any]]:
    """Yields the values that should appear in the text, each with its field.

    A null, a flag and a choice are judgements, and need not be.
    """
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(field.member(name), inner)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(field.item, item)
    elif not (value is None or isinstance(value, bool) or field.is_judged):
        yield field, value


def _missing(anchors: Anchors, field: FormField, value: Any) -> Iterator[Reason]:
    anchored = anchors.anchor(field, value)
    if anchors.source.locate(value) or (anchored and identity(anchored.value) == identity(value)):
        return
    if isinstance(value, str):  # its own words may be a fair paraphrase
        mentions = anchors.source.ungrounded(value)
        yield from (Reason.missing(mention) for mention in mentions if mention.is_certain)
    else:
        message = f"The number '{value}' is not in the source."
        yield Reason(check="number", verdict="fail", message=message)


def _is_evident(anchors: Anchors, field: FormField, value: Any) -> bool:
    anchored = anchors.anchor(field, value)
    if not (anchored and anchored.span) or identity(anchored.value) != identity(value):
        return False
    is_alone = len({identity(each.value) for each in anchors.mentions(field) or ()}) == 1
    return is_alone or anchors.nearness(field, anchored.span) == 1


def _schema_of(record: object, data: dict[str, Any]) -> dict[str, Any]:
    """Returns the schema of the record's type, or else one inferred from its values."""
    try:
        schema = TypeAdapter(type(record)).json_schema(mode="serialization")
    except PydanticUserError:
        schema = {}
    return schema if "properties" in schema else _typed(data)


def _typed(value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _typed(v) for key, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": _typed(value[0] if value else "")}
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        return {"type": "string", "format": "date"}
    return {"type": {bool: "boolean", int: "number", float: "number"}.get(type(value), "string")}
