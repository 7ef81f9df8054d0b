"""Decides from the examples which fields get slots, and of what kind."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, TypeAlias

from orchestra_agents.forms.fields import FormField
from orchestra_agents.skills.phrasing import Marked
from orchestra_agents.skills.plan import (
    Branches,
    Constant,
    Filled,
    Members,
    Part,
    Several,
    Single,
    branch_of,
    is_within,
)
from orchestra_agents.skills.readers import IndexedText, Reader, readers_for
from orchestra_agents.skills.shorthand import agree, comparison_key
from orchestra_engine.schema_faults import schema_faults
from orchestra_engine.slots import Slot, SlotReading, SlotSample

FieldExamples: TypeAlias = Sequence[tuple[IndexedText, Any]]
"""Texts, each with one field's value."""

MISSED_OF_VALUES, MISSED_OF_ROWS = 0.15, 0.02
"""A field is written by the causal model if a slot would miss more than both of these shares."""
LABEL_COUNT = 4
"""A value that is not in the text becomes an option if this many examples have it."""
LABEL_WORDS = 4
MAX_SLOTS, MAX_OPTIONS, MAX_DEPTH = 512, 2048, 8
TRIED_ROWS = 500
"""A field's reader is chosen by trying each candidate on at most this many values."""
OTHER = "other"

_RULES = ("minLength", "maxLength", "pattern", "format", "enum", "multipleOf")
_RULES += ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")  # type: ignore[assignment]


class _NoSlot(Exception):
    """Raised when no slot can hold a field. The message says why, for the report."""


@dataclass(frozen=True)
class SlotPlan:
    record: Members
    slots: list[Slot]
    written: dict[str, str]
    """The top-level fields that are left to the causal model, each with the reason."""

    def sample(self, text: str, record: Any) -> SlotSample:
        answers = dict(self.record.answers(IndexedText(text), record))
        places = {v for values in answers.values() for v in values if not isinstance(v, int)}
        for index, values in answers.items():
            # Prefer a value's occurrences that are not inside a longer value.
            alone = [v for v in values if isinstance(v, int) or not is_within(v, places)]
            answers[index] = alone or values
        return SlotSample(text, answers)

    def marked(self, text: str, record: Any) -> Marked:
        """Returns the text and the spans of its copied values, one for each, as in an answer."""
        places = []
        for index, values in self.sample(text, record).answers.items():
            own = [(v, self.slots[index].name) for v in values if not isinstance(v, int)]
            places += own if self.slots[index].many else own[:1]
        return text, places

    @property
    def fields(self) -> dict[str, str]:
        """How each field is filled, by its path."""
        kinds = {
            slot.name: "pointed at" if slot.points else "chosen" for slot in self.slots
        } | dict.fromkeys(self.written, "written")
        owners = {name.partition(".")[0] for name in kinds} | kinds.keys()
        return kinds | {name: "constant" for name in self.record.members if name not in owners}


def plan_slots(
    fields: dict[str, FormField], pairs: Sequence[tuple[str, Any]], *, public: str | None = None
) -> SlotPlan:
    """Plans the slots for `fields` from (text, record) pairs.

    With `public`, words that may be private to an example become an option only if the `public`
    text has them too.
    """
    seen = [(IndexedText(text), record) for text, record in pairs]
    planner, members, written = _Planner(len(pairs), public), {}, {}
    for name, field in fields.items():
        kept = len(planner.slots)
        try:
            members[name] = planner.part(field, name, _member(seen, name), Slot(name=""))
        except _NoSlot as reason:
            written[name] = str(reason)
            del planner.slots[kept:]
    record = Members(members=members, nullable=[n for n in members if fields[n].is_nullable])
    plan = SlotPlan(record, planner.slots, written)
    samples = [plan.sample(*pair) for pair in pairs]
    plan = replace(plan, slots=_exclusive(plan.slots, samples))
    return replace(plan, slots=_gated(plan, samples))


class _Planner:
    def __init__(self, rows: int, public: str | None) -> None:
        self.slots: list[Slot] = []
        self._rows, self._public = rows, None if public is None else IndexedText(public)

    def part(self, field: FormField, path: str, seen: FieldExamples, under: Slot) -> Part:
        """Plans one field and adds its slots, which take `under`'s parent and parent options."""
        values = [value for _, value in seen]
        if path.count(".") > MAX_DEPTH:
            raise _NoSlot("it is nested too deeply")
        if len(field.options) == 1 and None not in values:
            return Constant(value=field.options[0])
        is_chosen = field.is_judged
        if not is_chosen and all(value is None for value in values) and field.may_be_absent:
            return Constant()
        is_compound = any(isinstance(value, dict | list) for value in values) and not is_chosen
        if is_compound and (_union(field) or None in values):
            return self._branches(field, path, seen, under)
        if is_compound and field.members:
            return self._members(field, path, seen, under)
        if is_compound and field.kind == "list":
            return self._several(field, path, seen, under)
        if is_compound:
            raise _NoSlot("its schema does not name its keys")
        return self._single(field, path, seen, under)

    def _branches(self, field: FormField, path: str, seen: FieldExamples, under: Slot) -> Branches:
        shared = {key: field.root[key] for key in ("$defs", "definitions") if key in field.root}
        offered = [FormField.of(field.name, s, field.root) for s in _union(field) or [field.schema]]
        schemas = [{"type": "null"}, *({**shared, **each.schema} for each in offered)]
        fields = [replace(field, is_nullable=True, schema={}), *offered]
        by_branch: dict[int, list[tuple[IndexedText, Any]]] = {}
        for passage, value in seen:
            by_branch.setdefault(branch_of(schemas, value) or 0, []).append((passage, value))
        taken = sorted(by_branch)
        names = tuple(_branch_name(fields[at], at) for at in taken)
        slot = self._add(replace(under, name=path, options=names))
        parts = [
            self.part(
                fields[at], path, by_branch[at], Slot(name="", parent=slot, parent_options=(n,))
            )
            for n, at in enumerate(taken)
        ]
        return Branches(slot=slot, schemas=[schemas[at] for at in taken], parts=parts)

    def _members(self, field: FormField, path: str, seen: FieldExamples, under: Slot) -> Members:
        others = sum(bool(value.keys() - field.members.keys()) for _, value in seen)
        self._require_few(others, len(seen), "it has keys that its schema does not name")
        members = {
            name: self.part(member, f"{path}.{name}", _member(seen, name), under)
            for name, member in field.members.items()
        }
        return Members(
            members=members, nullable=[n for n, m in field.members.items() if m.is_nullable]
        )

    def _single(self, field: FormField, path: str, seen: FieldExamples, under: Slot) -> Single:
        given = [(passage, value) for passage, value in seen if value is not None]
        absent = [None] * field.may_be_absent
        if field.is_judged:
            part = Single(values=[*absent, *(field.options or (False, True))])
        else:
            reader = _best_reader(field, given)
            unread = [each for each in given if not reader.places(*each)]
            is_pointed = 2 * len(unread) <= len(given)
            part = Single(
                values=[*absent, *self._labels(unread if is_pointed else given, is_pointed)],
                reader=reader if is_pointed else None,
                rules=_rules(field, given),
                placeholder=None if absent else _placeholder(field, given),
            )
        missed = sum(not part.right_values(passage, value) for passage, value in seen)
        self._require_few(missed, len(given), "its values are neither in the text nor from a few")
        options = (*map(_label, part.values), *[OTHER] * bool(missed))
        part.slot = self._add(replace(under, name=path, options=options, points=bool(part.reader)))
        return part

    def _several(self, field: FormField, path: str, seen: FieldExamples, under: Slot) -> Several:
        items = [(passage, item) for passage, value in seen for item in value]
        if any(isinstance(item, dict | list | None) for _, item in items):
            raise _NoSlot("it is a list of objects, lists or nulls")
        sizes = {"fewest": field.schema.get("minItems", 0), "most": field.schema.get("maxItems")}
        labels = field.item.options or self._labels(items, is_pointed=False)
        reader, rules = _best_reader(field.item, items), _rules(field.item, items)
        placeholder = _placeholder(field.item, items) if sizes["fewest"] else None
        pointed = [
            Several(reader=reader, rules=rules, placeholder=placeholder, is_unique=unique, **sizes)
            for unique in (True, False)
        ]
        chosen = Several(values=_in_usual_order(labels, seen), **sizes)
        ways = [chosen, *pointed] if field.item.is_judged else [*pointed, chosen]
        misses = [sum(not _reads_back(way, *each) for each in seen) for way in ways]
        filled = sum(bool(value) for _, value in seen)
        self._require_few(min(misses), filled, "its items are not in the text, or not in one order")
        part = ways[misses.index(min(misses))]
        options, points = tuple(map(_label, part.values)), bool(part.reader)
        part.slot = self._add(replace(under, name=path, options=options, points=points, many=True))
        return part

    def _labels(self, given: FieldExamples, is_pointed: bool) -> list[Any]:
        """The values that are common enough to be options, the commonest first."""
        by_value: dict[Hashable, list[tuple[IndexedText, Any]]] = {}
        for passage, value in given:
            by_value.setdefault(comparison_key(value), []).append((passage, value))
        groups = sorted(by_value.values(), key=len, reverse=True)
        return [
            g[0][1] for g in groups if len(g) >= LABEL_COUNT and self._is_shareable(g, is_pointed)
        ]

    def _is_shareable(self, uses: FieldExamples, is_pointed: bool) -> bool:
        """Whether a value may become an option without exposing an example's own words.

        In a copied field, a value that is not in its text is only a respelling of such words.
        """
        value = uses[0][1]
        if self._public is None or not isinstance(value, str) or self._public.places(value):
            return True
        is_phrase = len(value.split()) > LABEL_WORDS
        copies = sum(bool(passage.places(value)) for passage, _ in uses)
        return not (is_pointed or is_phrase) and 2 * copies < len(uses)

    def _add(self, slot: Slot) -> int:
        self.slots.append(slot)
        if len(self.slots) > MAX_SLOTS or sum(len(s.options) for s in self.slots) > MAX_OPTIONS:
            raise _NoSlot(f"a skill has at most {MAX_SLOTS} slots and {MAX_OPTIONS:,} options")
        return len(self.slots) - 1

    def _require_few(self, missed: int, values: int, reason: str) -> None:
        if missed > max(MISSED_OF_VALUES * values, MISSED_OF_ROWS * self._rows):
            raise _NoSlot(reason)


def _exclusive(slots: list[Slot], samples: Sequence[SlotSample]) -> list[Slot]:
    """Marks the slots of copied lists as exclusive, so that no word can be in two of them.

    They are left alone if the examples often put the same words in two.
    """
    lists = [index for index, slot in enumerate(slots) if slot.many and slot.points]
    items = [[v for index in lists for v in sample.answers.get(index, ())] for sample in samples]
    if sum(len(set(each)) < len(each) for each in items) > MISSED_OF_ROWS * len(samples):
        return slots
    return [replace(slot, is_exclusive=index in lists) for index, slot in enumerate(slots)]


def _gated(plan: SlotPlan, taught: Sequence[SlotSample]) -> list[Slot]:
    """Makes optional members' slots conditional on the choice that best predicts which are used.

    A tool's name, for example, decides which arguments a call has. Conditional slots take a second
    pass, so this is done only if it saves at least as many slots as the mean text has words.
    """
    slots, optional = plan.slots, [*_optional_members(plan.record)]
    choices = [i for i, s in enumerate(slots) if not (s.points or s.many) and s.parent is None]
    choices = [index for index in choices if index not in optional]
    if not (optional and choices):
        return slots
    samples = [sample.answers for sample in taught]

    def options_with(choice: int, index: int) -> tuple[int, ...]:
        picks = {each[choice][0] for each in samples if each.get(index, [0]) != [0]}
        return tuple(sorted(pick for pick in picks if isinstance(pick, int)))

    def saved(choice: int) -> float:
        gates = [options_with(choice, index) for index in optional]
        return fmean(sum(each[choice][0] not in gate for gate in gates) for each in samples)

    best = max(choices, key=saved)
    if saved(best) < fmean(len(sample.text.split()) for sample in taught):
        return slots
    return [
        replace(slot, parent=best, parent_options=options_with(best, index))
        if index in optional
        else slot
        for index, slot in enumerate(slots)
    ]


def _optional_members(record: Members) -> Iterator[int]:
    """The slots of inner objects' members whose first option is to be absent."""
    for part in record.members.values():
        for member in part.members.values() if isinstance(part, Members) else ():
            if isinstance(member, Single) and member.values[:1] == [None]:
                yield member.slot


def _member(seen: FieldExamples, name: str) -> FieldExamples:
    return [(passage, value.get(name)) for passage, value in seen]


def _union(field: FormField) -> list[Any]:
    return [] if field.members else field.schema.get("anyOf") or field.schema.get("oneOf") or []


def _branch_name(field: FormField, index: int) -> str:
    named = [str(m.options[0]) for m in field.members.values() if len(m.options) == 1]
    return " ".join(named) or str(field.schema.get("title") or field.name) if index else "null"


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _best_reader(field: FormField, given: FieldExamples) -> Reader:
    """The reader that finds the most values.

    On a tie, the one that gives the most exactly as written.
    """
    given = given[:TRIED_ROWS]
    of_numbers = 2 * sum(not isinstance(value, str) for _, value in given) > len(given)
    best, most = Reader(kind="text"), (-1, -1)
    for reader in readers_for(field, of_numbers=of_numbers):
        if most[0] == len(given) and reader.kind != best.kind:
            break
        read = [
            (found.value, value)
            for passage, value in given
            for place in reader.places(passage, value)[:1]
            if (found := reader.read(passage, place)) and not found.is_ambiguous
        ]
        if (score := (len(read), sum(own == value for own, value in read))) > most:
            best, most = reader, score
    return best


def _rules(field: FormField, given: FieldExamples) -> dict[str, Any]:
    rules = {key: field.schema[key] for key in _RULES if key in field.schema}
    if "format" in rules and any(schema_faults(rules, v, formats=True) for _, v in given):
        del rules["format"]  # it only annotates, and the examples do not keep to it
    return rules


def _placeholder(field: FormField, given: FieldExamples) -> Any:
    """Returns the emptiest value that the schema allows.

    Under a `pattern`, that is an example's value with its letters and digits masked.
    """
    rules, sample = _rules(field, given), given[0][1] if given else ""
    tried = [0, 1, field.schema.get("minimum", 0)]
    if isinstance(sample, str):
        figures = [re.sub(r"\d", digit, sample) for digit in "01"]
        masked = [re.sub("[A-Z]", "X", re.sub("[a-z]", "x", each)) for each in figures]
        tried = ["", "1970-01-01", "x@example.com", *masked, *figures]
    return next((each for each in tried if not schema_faults(rules, each, formats=True)), sample)


def _in_usual_order(labels: Sequence[Any], seen: FieldExamples) -> list[Any]:
    """Orders the labels so that each follows those that the examples mostly put before it."""
    before = Counter(
        (comparison_key(first), comparison_key(second))
        for _, items in seen
        for at, first in enumerate(items)
        for second in items[at + 1 :]
    )
    left, ordered = {comparison_key(label): label for label in labels}, []
    while left:
        first = min(left, key=lambda a: sum(before[b, a] > before[a, b] for b in left))
        ordered.append(left.pop(first))
    return ordered


def _reads_back(part: Several, passage: IndexedText, items: list[Any]) -> bool:
    reading = SlotReading(part.right_values(passage, items), [1.0])
    return agree(part.read(Filled(passage, [reading]), ""), items)
