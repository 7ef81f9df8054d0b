"""A JSON Schema as the fields of a form: what kind of value each takes, and in which layout."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

from jsonschema import SchemaError
from referencing.exceptions import Unresolvable

from orchestra_agents.text.words import spell_out, terms, words
from orchestra_engine.errors import InputError
from orchestra_engine.schema_faults import draft_of, schema_faults
from orchestra_engine.schema_limits import check_schema_limits

FormSchema: TypeAlias = Mapping[str, Any]
FieldKind: TypeAlias = Literal[
    "text", "number", "date", "time", "moment", "choice", "flag", "list", "record", "any"
]
Shape: TypeAlias = Literal["email", "phone", "url", "date"]

_MAX_REFERENCES = 32
_KINDS: dict[str, FieldKind] = {"string": "text", "integer": "number", "number": "number"}
_KINDS |= {"boolean": "flag", "array": "list", "object": "record"}
_FORMATS: dict[str, FieldKind] = {"date": "date", "time": "time", "date-time": "moment"}
_SHAPES: dict[str, Shape] = {"email": "email", "phone": "phone", "telephone": "phone"}
_SHAPES |= {"url": "url", "uri": "url", "date": "date"}
_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 7 * 86400}

_DATE_PART = r"(y{3,4}|mm|dd|year|month|day)"
_DATE_LAYOUT = re.compile(rf"\b{_DATE_PART}([-/.]){_DATE_PART}\2{_DATE_PART}(?![a-su-z])", re.I)
_TIME_LAYOUT = re.compile(r"hh:mm(:ss)?(?! ?[ap]m)\b", re.I)
_DIRECTIVES = {"y": "%Y", "m": "%m", "d": "%d"}


@dataclass(frozen=True)
class FormField:
    name: str
    schema: FormSchema
    """The field's schema, with references followed and null removed."""
    root: FormSchema
    is_required: bool = True
    is_nullable: bool = False

    @classmethod
    def of(
        cls, name: str, schema: object, root: FormSchema, *, is_required: bool = True
    ) -> FormField:
        plain, is_nullable = _plain(schema, root)
        return cls(name, plain, root, is_required, is_nullable)

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "")

    @property
    def may_be_absent(self) -> bool:
        return self.is_nullable or not self.is_required

    @property
    def is_judged(self) -> bool:
        """Whether the value is a judgement, such as an enum's, and so need not be in the text."""
        return self.kind in ("choice", "flag")

    @property
    def is_compound(self) -> bool:
        return self.kind in ("list", "record")

    @property
    def options(self) -> list[Any]:
        return list(self.schema.get("enum") or ())

    @cached_property
    def name_terms(self) -> frozenset[str]:
        return frozenset(terms(self.name))

    @cached_property
    def kind(self) -> FieldKind:
        if self.options:
            return "choice"
        kind = _KINDS.get(str(self.schema.get("type")), "any")
        if kind != "text":
            return kind
        has_date, has_time = (p.search(self.description) for p in (_DATE_LAYOUT, _TIME_LAYOUT))
        described: FieldKind = "date" if has_date else "time" if has_time else "text"
        return _FORMATS.get(
            str(self.schema.get("format")), "moment" if has_date and has_time else described
        )

    @cached_property
    def layout(self) -> str:
        """The `strftime` format of a date, a time or a moment."""
        day, clock = "%Y-%m-%d", "%H:%M:%S"
        if self.schema.get("format") in _FORMATS:
            return {"date": day, "time": clock}.get(self.kind, f"{day}T{clock}")
        if dated := _DATE_LAYOUT.search(self.description):
            day = dated[2].join(_DIRECTIVES[part[0].lower()] for part in dated.group(1, 3, 4))
        if (timed := _TIME_LAYOUT.search(self.description)) and not timed[1]:
            clock = "%H:%M"
        gap = "T" if re.search("thh", self.description, re.I) else " "
        return {"date": day, "time": clock}.get(self.kind, day + gap + clock)

    @cached_property
    def shape(self) -> Shape | None:
        """A text field's shape, such as "email", from its format or the last noun of its name."""
        named = [word for word in words(spell_out(self.name)) if word not in ("address", "number")]
        shape = _SHAPES.get(str(self.schema.get("format"))) or _SHAPES.get("".join(named[-1:]))
        return shape if self.kind == "text" else None

    @cached_property
    def unit_seconds(self) -> int | None:
        """The length of the unit in seconds, for a number that measures time."""
        said = words(f"{spell_out(self.name)} {self.description}")
        return next((_SECONDS[word] for word in said if word in _SECONDS), None)

    @cached_property
    def members(self) -> dict[str, FormField]:
        """A record's fields."""
        properties, required = self.schema.get("properties"), self.schema.get("required")
        required = required if isinstance(required, list) else []
        return {
            name: FormField.of(name, schema, self.root, is_required=name in required)
            for name, schema in (properties.items() if isinstance(properties, Mapping) else ())
        }

    @cached_property
    def item(self) -> FormField:
        """The field that describes a list's items."""
        return FormField.of(self.name, self.schema.get("items"), self.root)

    def member(self, name: str) -> FormField:
        other = self.schema.get("additionalProperties")
        return self.members.get(name) or FormField.of(name, other, self.root, is_required=False)

    def allows(self, value: object) -> bool:
        """Whether the field's schema accepts the value. Unlike `fault`, it works at any depth."""
        shared = {key: self.root[key] for key in ("$defs", "definitions") if key in self.root}
        alone = {**shared, "properties": {self.name: self.schema}}
        return replace(self, root=alone).fault(value) is None

    def fault(self, value: object) -> str | None:
        """Returns why the schema rejects this value for a top-level field, or None if valid."""
        try:
            faults = schema_faults({**self.root, "required": []}, {self.name: value}, most=8)
        except (TimeoutError, RecursionError, Unresolvable) as error:
            return f"It could not be checked ({error})"
        return next((fault.message for fault in faults if fault.path), None)


def form_of(schema: FormSchema, what: str = "The schema") -> FormField:
    """Validates a schema, and returns it as the root field that holds all the others."""
    check_schema_limits(schema, what)
    try:
        draft_of(schema).check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise InputError(
            f"{what} is not valid at {error.json_path}: {error.message:.200}. Mend it there."
        ) from error
    return FormField.of("", schema, schema)


def _plain(schema: object, root: FormSchema) -> tuple[dict[str, Any], bool]:
    plain, is_nullable = dict(schema) if isinstance(schema, Mapping) else {}, False
    for _ in range(_MAX_REFERENCES):
        union = next((k for k in ("anyOf", "oneOf", "allOf") if isinstance(plain.get(k), list)), "")
        offered = plain[union] if union else []
        branches = [b for b in offered if not (_is_map(b) and b.get("type") == "null")]
        is_nullable |= len(branches) < len(offered)
        if isinstance(plain.get("$ref"), str):
            plain = {**_follow(plain.pop("$ref"), root), **plain}
        elif len(branches) == 1 and _is_map(branches[0]):
            del plain[union]
            plain = {**branches[0], **plain}
        else:
            break
    if "const" in plain:
        plain["enum"] = [plain.pop("const")]
    if isinstance(options := plain.pop("enum", None), list):
        is_nullable |= None in options
        plain["enum"] = [option for option in options if option is not None]
    if isinstance(kinds := plain.get("type"), list):
        is_nullable |= "null" in kinds
        kinds = [kind for kind in kinds if kind != "null"] or kinds
        plain["type"] = kinds[0] if len(kinds) == 1 else kinds
    if "properties" in plain:
        plain.setdefault("type", "object")
    return plain, is_nullable


def _is_map(value: object) -> bool:
    return isinstance(value, Mapping)


def _follow(reference: str, root: FormSchema) -> FormSchema:
    """Follows a `$ref` within the schema itself. Nothing is fetched."""
    target: Any = root if reference.startswith("#") else None
    for key in reference.split("/")[1:]:
        key = key.replace("~1", "/").replace("~0", "~")
        target = target.get(key) if _is_map(target) else None
    return target if _is_map(target) else {}
