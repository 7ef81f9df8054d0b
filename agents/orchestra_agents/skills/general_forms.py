"""Fills any form with the general skill, which picks spans that code then converts to values."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from orchestra_agents.calibration import log_odds, probability
from orchestra_agents.context import Context, off_loop
from orchestra_agents.forms.anchors import Anchored, Anchors, identity
from orchestra_agents.forms.fields import FormField
from orchestra_agents.forms.values import FieldValue
from orchestra_agents.skills.assignment import marginals
from orchestra_agents.skills.descriptions import field_slot, options_of
from orchestra_agents.skills.filler import Watcher
from orchestra_agents.skills.general import fill
from orchestra_agents.text.words import Span
from orchestra_engine.slots import SlotReading, Value

SLOTS_PER_CANVAS = 8
"""The general skill was trained on forms of up to this many fields."""
MAX_OPTIONS = 100
MAX_DEPTH = 3
MAX_SLOTS = 100
"""The limit on the slots of one field."""
MIN_PROBABILITY = 0.02
"""A value less likely than this is dropped, even for a required field."""


@dataclass(frozen=True)
class Leaf:
    """A field that has a slot."""

    path: str
    field: FormField
    owner: str
    """The name of the record that it is in."""


@dataclass(frozen=True)
class FieldGuess:
    value: object
    spans: dict[str, Span]
    features: dict[str, float]
    """The features that the calibration weighs."""
    is_doubtful: bool


def can_fill(field: FormField) -> bool:
    """Whether the field fits in slots: it is a scalar, a list of scalars, or a record of those."""
    count = 0
    for count, leaf in enumerate(_leaves([field], "", ""), 1):
        held = leaf.field.item if leaf.field.kind == "list" else leaf.field
        is_plain = held.kind not in ("list", "record", "any") and len(held.options) <= MAX_OPTIONS
        if not is_plain or count > MAX_SLOTS or (held.kind == "flag" and held is not leaf.field):
            return False
    return count > 0


async def fill_fields(
    ctx: Context,
    anchors: Anchors,
    fields: Sequence[FormField],
    watch: Watcher | None = None,
) -> dict[str, FieldValue]:
    """Fills fields, each of which must pass `can_fill`."""
    guesses = await guess_fields(ctx, anchors, fields, watch)
    return {field.name: _assembled(field, field.name, guesses) for field in fields}


async def guess_fields(
    ctx: Context,
    anchors: Anchors,
    fields: Sequence[FormField],
    watch: Watcher | None = None,
) -> dict[str, FieldGuess]:
    """Returns a guess for each leaf field, by path.

    The form is read with its fields in forward and in reverse order, and the readings are averaged.
    """
    if not (leaves := [*_leaves(fields, "", "")]):
        return {}
    size = math.ceil(len(leaves) / math.ceil(len(leaves) / SLOTS_PER_CANVAS))
    parts = [leaves[first : first + size] for first in range(0, len(leaves), size)]
    canvases = [*parts, *(part[::-1] for part in parts if len(part) > 1)]
    slots = [[field_slot(leaf.field, leaf.owner) for leaf in part] for part in canvases]
    answers = await ctx.gather(
        *(
            fill(ctx, "forms", anchors.text, own, None if at else watch)
            for at, own in enumerate(slots)
        )
    )
    readings: dict[str, list[SlotReading]] = {leaf.path: [] for leaf in leaves}
    for part, answer in zip(canvases, answers, strict=True):
        for leaf, reading in zip(part, answer, strict=True):
            readings[leaf.path].append(reading)
    return await off_loop(None, lambda: _guesses(anchors, leaves, readings))


def _leaves(fields: Sequence[FormField], prefix: str, owner: str) -> Iterator[Leaf]:
    for field in fields:
        path = prefix + field.name
        if field.kind == "record" and field.members and prefix.count(".") < MAX_DEPTH:
            yield from _leaves([*field.members.values()], f"{path}.", field.name)
        else:
            yield Leaf(path, field, owner)


def _guesses(
    anchors: Anchors, leaves: list[Leaf], readings: dict[str, list[SlotReading]]
) -> dict[str, FieldGuess]:
    singles = [leaf for leaf in leaves if leaf.field.kind != "list"]
    offered = [_candidates(anchors, leaf.field, readings[leaf.path]) for leaf in singles]
    joint = marginals(
        [
            [(_claimed_span(anchors, leaf.field, found), share) for found, share in candidates]
            for leaf, candidates in zip(singles, offered, strict=True)
        ]
    )
    guesses = {
        leaf.path: _single(anchors, leaf, candidates, shares)
        for leaf, candidates, shares in zip(singles, offered, joint, strict=True)
    }
    return {
        leaf.path: guesses.get(leaf.path) or _several(anchors, leaf, readings[leaf.path])
        for leaf in leaves
    }


def _candidates(
    anchors: Anchors, field: FormField, readings: list[SlotReading]
) -> list[tuple[Anchored, float]]:
    """Returns a field's candidate values, likeliest first, merging guesses of equal value."""
    shares: dict[Hashable, float] = {}
    firsts: dict[Hashable, Anchored] = {}
    for reading in readings:
        for held, share in zip(reading.values, reading.probabilities, strict=True):
            if meant := _meaning(anchors, field, held):
                firsts.setdefault(key := identity(meant.value), meant)
                shares[key] = shares.get(key, 0.0) + share / len(readings)
    return [(firsts[key], shares[key]) for key in sorted(shares, key=lambda key: -shares[key])]


def _claimed_span(anchors: Anchors, field: FormField, found: Anchored) -> Span | None:
    """Returns the span that a value claims, so that other fields are unlikely to take it too.

    An option claims none, nor does a duration such as "2-3pm", which also gives a start. Words that
    appear twice can serve two fields.
    """
    if field.is_judged or (field.kind == "number" and field.unit_seconds) or found.span is None:
        return None
    return found.span if anchors.text.count(found.span.text) == 1 else None


def _single(
    anchors: Anchors, leaf: Leaf, candidates: list[tuple[Anchored, float]], joint: list[float]
) -> FieldGuess:
    field = leaf.field
    for at in sorted(range(len(joint)), key=lambda at: -joint[at]):
        found, alone = candidates[at]
        is_absent = found.value is None
        if max(joint[at], alone) < MIN_PROBABILITY:
            continue
        if field.may_be_absent if is_absent else field.allows(found.value):
            rivals = anchors.rivals(field, found)
            features = {
                "log-odds": log_odds(min(joint[at], alone)),
                "is absent": float(is_absent),
                "absent, though mentioned": float(is_absent and bool(rivals)),
                "is judged": float(field.is_judged),
                "is words": float(not is_absent and field.kind == "text" and not field.shape),
            }
            is_unsafe = found.is_ambiguous or rivals or anchors.cuts_a_compound(field, found)
            is_doubtful = anchors.may_have_missed(field) if is_absent else is_unsafe
            spans = {leaf.path: found.span} if found.span else {}
            return FieldGuess(found.value, spans, features, bool(is_doubtful))
    return FieldGuess(None, {}, {}, True)


def _several(anchors: Anchors, leaf: Leaf, readings: list[SlotReading]) -> FieldGuess:
    """Guesses a list field. It is always doubtful, as nothing shows that no item was missed."""
    reading = max(readings, key=lambda each: each.probabilities[0])
    items: dict[Hashable, Anchored] = {}
    for held in reading.values:
        if isinstance(held, int):
            found = anchors.anchor(leaf.field.item, leaf.field.item.options[held])
        else:
            found = _meaning(anchors, leaf.field.item, held)
        if found:
            items.setdefault(identity(found.value), found)
    value = [item.value for item in items.values()]
    spans = {f"{leaf.path}.{at}": each.span for at, each in enumerate(items.values()) if each.span}
    features = {"log-odds": log_odds(reading.probabilities[0])}
    if not leaf.field.allows(value) or (not value and leaf.field.may_be_absent):
        return FieldGuess(None, {}, features, True)
    return FieldGuess(value, spans, features, True)


def _meaning(anchors: Anchors, field: FormField, held: Value) -> Anchored | None:
    if not isinstance(held, int):
        return anchors.pointed(field, Span(anchors.text[slice(*held)], *held))
    option = options_of(field)[held]
    if option is None and field.kind == "flag" and not field.may_be_absent:
        option = False  # a flag that the text does not mention is false
    return Anchored(None, None) if option is None else anchors.anchor(field, option)


def _assembled(field: FormField, path: str, guesses: dict[str, FieldGuess]) -> FieldValue:
    if guess := guesses.get(path):
        confidence = probability("field", guess.features) if guess.features else 0.0
        found = FieldValue(guess.value, confidence, "encoder", guess.spans)
        return found.doubted() if guess.is_doubtful else found
    parts = {
        name: _assembled(each, f"{path}.{name}", guesses) for name, each in field.members.items()
    }
    value = {
        name: part.value
        for name, part in parts.items()
        if part.value is not None or field.members[name].is_nullable
    }
    inner = {f"{path}.{name}": part.confidence for name, part in parts.items()}
    is_stated = any(each.value is not None and each.value is not False for each in parts.values())
    is_empty = field.may_be_absent and not is_stated
    return FieldValue(
        None if is_empty else value,
        math.prod(inner.values()),
        "encoder",
        {}
        if is_empty
        else {at: span for each in parts.values() for at, span in each.spans.items()},
        inner | {at: own for part in parts.values() for at, own in part.inner.items()},
    )
