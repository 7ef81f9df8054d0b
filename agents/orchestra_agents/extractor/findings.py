"""What a rung makes of each field."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from orchestra_agents.context import Context, Rung, Tier
from orchestra_agents.extractor.evidence import Option, options_of
from orchestra_agents.extractor.readings import Pointing, point, read_forced, read_freely
from orchestra_agents.extractor.weighing import weigh, weights_for
from orchestra_agents.forms.anchors import Anchors, identity
from orchestra_agents.forms.calls import Filling
from orchestra_agents.forms.fields import FormField
from orchestra_agents.skills import Attempt
from orchestra_agents.text.words import Span

T = TypeVar("T")

DOUBTFUL = 0.5
"""The most confidence in a value that is ambiguous, not in the text, or beyond the weights."""
ONE_WITNESS = 0.9
"""The most without both a model and the pointer: their surest values are right that often."""
_LEAST = 0.1
"""A value that is less likely is not given, even to a required field."""


@dataclass(frozen=True)
class Extracted:
    value: Any
    confidence: float
    rung: Rung
    spans: dict[str, Span] = dataclasses.field(default_factory=dict)
    """By path, such as `total` or `items.0.sku`."""
    inner: dict[str, float] = dataclasses.field(default_factory=dict)
    """The confidence of its parts, by path, where they have their own."""

    def doubted(self) -> Extracted:
        return replace(self, confidence=min(self.confidence, DOUBTFUL))


@dataclass(frozen=True)
class Readings:
    fillings: dict[str, Filling]
    pointings: dict[str, Pointing]
    tier: Tier | None = None

    @classmethod
    async def gather(
        cls, ctx: Context, text: str, fields: list[FormField], tier: Tier | None
    ) -> Readings:
        copied = [field for field in fields if not (field.is_judged or field.is_compound)]
        if tier is None:
            return cls({}, await point(ctx, text, copied))
        free, forced, pointings = await ctx.gather(
            read_freely(ctx, text, fields, tier),
            read_forced(ctx, text, fields, tier),
            point(ctx, text, copied),
        )
        return cls({"free": free, "forced": forced}, pointings, tier)

    def options(self, anchors: Anchors, fields: list[FormField]) -> dict[str, list[Option]]:
        return {
            field.name: options_of(field, anchors, self.fillings, self.pointings.get(field.name))
            for field in fields
            if not field.is_compound
        }


def taught_findings(fields: list[FormField], attempt: Attempt) -> dict[str, Extracted]:
    def under(name: str, by_path: Mapping[str, T]) -> dict[str, T]:
        return {path: each for path, each in by_path.items() if f"{path}.".startswith(f"{name}.")}

    findings = {}
    for field in fields:
        own, spans = under(field.name, attempt.confidences), under(field.name, attempt.spans)
        value = attempt.record.get(field.name)
        confidence = math.prod(own.values()) if attempt.confidence else 0.0
        findings[field.name] = Extracted(value, confidence, "fast", spans, own)
    return findings


def weighed_findings(
    anchors: Anchors,
    fields: list[FormField],
    evidence: Readings,
    weights: Mapping[str, float] | None = None,
) -> dict[str, Extracted]:
    """From readings that are each often wrong."""
    has_model, has_pointer = bool(evidence.fillings), bool(evidence.pointings)
    rung: Rung = evidence.tier or ("encoder" if has_pointer else "exact")
    form = evidence.options(anchors, fields)
    chances = weigh(form, weights or weights_for(has_model=has_model, has_pointer=has_pointer))
    findings = {}
    for field in fields:
        if field.is_compound:
            finding = _compound(anchors, field, evidence.fillings, rung).doubted()
        else:
            finding = _likeliest(field, form[field.name], chances[field.name], rung)
        # Only a model can tell that a value is absent, and only one that read to the end.
        is_unread = not has_model or any(each.is_cut for each in evidence.fillings.values())
        if finding.value is None and (is_unread or anchors.may_hide(field)):
            finding = finding.doubted()
        if not (has_model and has_pointer):
            finding = replace(finding, confidence=min(finding.confidence, ONE_WITNESS))
        findings[field.name] = finding
    return findings


async def capable_findings(
    ctx: Context, anchors: Anchors, fields: list[FormField], tier: Tier
) -> dict[str, Extracted]:
    """A capable model's value always stays. It is sure where the text bears it out."""
    filling = await read_freely(ctx, anchors.text, fields, tier)
    findings = {}
    for field in fields:
        finding = _copied(anchors, field, filling.values.get(field.name), field.name, tier, True)
        is_lacking = finding.value is None and filling.is_cut
        is_wrong = finding.value is not None and field.fault(finding.value)
        findings[field.name] = finding.doubted() if is_lacking or is_wrong else finding
    return findings


def _compound(
    anchors: Anchors, field: FormField, fillings: dict[str, Filling], rung: Rung
) -> Extracted:
    """The free reading's value, or else the forced one's if all of that is in the text."""
    for name, filling in fillings.items():
        found = _copied(anchors, field, filling.values.get(field.name), field.name, rung, False)
        if found.value is not None and (name == "free" or found.confidence == 1):
            return found
    return Extracted(None, 0.0, rung)


def _likeliest(
    field: FormField, options: list[Option], chances: list[float], rung: Rung
) -> Extracted:
    for option, chance in sorted(zip(options, chances, strict=True), key=lambda pair: -pair[1]):
        if (anchored := option.anchored) is None:
            continue
        if anchored.value is None:
            if field.may_be_absent:
                return Extracted(None, chance, rung)
        elif chance >= _LEAST and _is_proposed(field, option) and not field.fault(anchored.value):
            spans = {field.name: anchored.span} if anchored.span else {}
            finding = Extracted(anchored.value, chance, rung, spans)
            return finding.doubted() if anchored.is_ambiguous else finding
    return Extracted(None, 0.0, rung)


def _is_proposed(field: FormField, option: Option) -> bool:
    """Most texts have some number, so one is an answer only if something points to it."""
    witnesses = ("free", "forced", "pointer", "labelled")
    return field.kind != "number" or any(option.features.get(name) for name in witnesses)


def _copied(
    anchors: Anchors, field: FormField, written: Any, path: str, rung: Rung, trusts: bool
) -> Extracted:
    """One reading's value, tied to the text. What is not there stays only if `trusts`."""
    if written is None:
        return Extracted(None, float(field.may_be_absent), rung)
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
            return Extracted(list(value.values()), confidence, rung, spans)
        return Extracted(value if trusts or spans else None, confidence, rung, spans)
    anchored = anchors.anchor(field, written)
    if anchored is None:
        return Extracted(written if trusts else None, DOUBTFUL, rung)
    spans = {path: anchored.span} if anchored.span else {}
    is_converted = field.kind in ("date", "time", "moment") or (
        field.kind == "number" and isinstance(written, str)
    )
    if trusts and not is_converted and identity(anchored.value) != identity(written):
        return Extracted(written, DOUBTFUL, rung, spans)
    return Extracted(anchored.value, DOUBTFUL if anchored.is_ambiguous else 1.0, rung, spans)
