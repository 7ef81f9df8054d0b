"""Each field's value, from a taught skill, from a model that writes, or from the text alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeVar

from orchestra_agents.context import Context, Rung, Tier
from orchestra_agents.forms.anchors import Anchors, identity
from orchestra_agents.forms.calls import fill_by_call
from orchestra_agents.forms.fields import FormField
from orchestra_agents.forms.values import DOUBTFUL, FieldValue
from orchestra_agents.skills import SkillAnswer
from orchestra_agents.text.words import Span

T = TypeVar("T")

_NOT_SHOWN = ("title", "default", "examples", "uniqueItems")


def taught_findings(fields: list[FormField], attempt: SkillAnswer) -> dict[str, FieldValue]:
    def under(name: str, by_path: Mapping[str, T]) -> dict[str, T]:
        return {path: each for path, each in by_path.items() if f"{path}.".startswith(f"{name}.")}

    findings = {}
    for field in fields:
        own, spans = under(field.name, attempt.confidences), under(field.name, attempt.spans)
        value = attempt.record.get(field.name)
        confidence = math.prod(own.values()) if attempt.confidence else 0.0
        findings[field.name] = FieldValue(value, confidence, "fast", spans, own)
    return findings


def sole_mention(anchors: Anchors, field: FormField) -> FieldValue:
    """Guesses without a model: if the text has just one value of the field's kind, takes that."""
    mentions = anchors.mentions(field) or []
    if len({each.span for each in mentions}) != 1 or field.fault(mentions[0].value):
        return FieldValue(None, 0.0, "exact")
    spans = {field.name: span} if (span := mentions[0].span) else {}
    return FieldValue(mentions[0].value, DOUBTFUL, "exact", spans)


async def written_findings(
    ctx: Context, anchors: Anchors, fields: list[FormField], tier: Tier
) -> dict[str, FieldValue]:
    """Has a model write the fields' values, and checks them against the text.

    A capable model's value is always kept, and is sure if the text supports it. A small model's
    value is kept only if it is in the text, and is never sure.
    """
    is_capable, about = not await ctx.is_small(tier), "Record the details that the text states."
    filling = await fill_by_call(ctx, anchors.text, "record", about, _schema(fields), tier)
    findings = {}
    for field in fields:
        written = filling.values.get(field.name)
        finding = _copied(anchors, field, written, field.name, tier, is_capable)
        is_missed = finding.value is None and not (is_capable or field.may_be_absent)
        if is_missed and field.kind != "number":  # most texts have some number
            finding = sole_mention(anchors, field)
        is_lacking = finding.value is None and filling.is_cut
        is_wrong = finding.value is not None and field.fault(finding.value)
        is_doubtful = is_lacking or is_wrong or not is_capable
        findings[field.name] = finding.doubted() if is_doubtful else finding
    return findings


def _schema(fields: list[FormField]) -> dict[str, Any]:
    properties = {
        field.name: {key: value for key, value in field.schema.items() if key not in _NOT_SHOWN}
        for field in fields
    }
    required = [field.name for field in fields if not field.may_be_absent]
    schema = {"type": "object", "properties": properties, "required": required}
    if "$ref" in str(properties):
        root = fields[0].root
        schema |= {key: root[key] for key in ("$defs", "definitions") if key in root}
    return schema


def _copied(
    anchors: Anchors, field: FormField, written: Any, path: str, rung: Rung, trusts: bool
) -> FieldValue:
    """Locates a model's value in the text. Parts that are not there are kept only if `trusts`."""
    if written is None:
        return FieldValue(None, float(field.may_be_absent), rung)
    if isinstance(written, dict | list):
        keys: list[Any] = list(written) if isinstance(written, dict) else list(range(len(written)))
        value: dict[Any, Any] = {}
        spans: dict[str, Span] = {}
        confidence, seen = 1.0, set[str]()
        for key in keys:
            is_item = isinstance(written, list)
            inner, place = (field.item, len(value)) if is_item else (field.member(key), key)
            part = _copied(anchors, inner, written[key], f"{path}.{place}", rung, trusts)
            confidence = min(confidence, part.confidence)
            is_dropped = part.value is None or repr(part.value) in seen
            if trusts or not is_dropped or (inner.is_nullable and not is_item):
                value[place] = part.value
                spans |= part.spans
                seen |= {repr(part.value)} if is_item else set()
        if isinstance(written, list):
            return FieldValue(list(value.values()), confidence, rung, spans)
        return FieldValue(value if trusts or spans else None, confidence, rung, spans)
    anchored = anchors.anchor(field, written)
    if anchored is None:
        return FieldValue(written if trusts else None, DOUBTFUL, rung)
    spans = {path: anchored.span} if anchored.span else {}
    is_converted = field.kind in ("date", "time", "moment") or (
        field.kind == "number" and isinstance(written, str)
    )
    if trusts and not is_converted and identity(anchored.value) != identity(written):
        return FieldValue(written, DOUBTFUL, rung, spans)
    return FieldValue(anchored.value, DOUBTFUL if anchored.is_ambiguous else 1.0, rung, spans)
