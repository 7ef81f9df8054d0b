"""Maps a table's columns to parts of the answer, and builds each row's answer from its cells."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from orchestra.examples.layout import ExampleLayout
from orchestra.examples.names import matching, refuse_typos
from orchestra.examples.values import fault_of
from orchestra_agents.forms.fields import FormField
from orchestra_agents.skills.shorthand import agree
from orchestra_engine.errors import InputError

Keys: TypeAlias = tuple[str, ...]
"""The path from the whole answer to a part of it. It is empty for the column `expected`."""

MAX_DEPTH = 32


def column_names(layout: ExampleLayout) -> list[str]:
    """The column names that identify a header.

    Deeper names are left out, since a recursive schema has endless ones.
    """
    members = layout.answer.members
    return [*layout.names, *members, *(f"{n}.{m}" for n in members for m in members[n].members)]


class AnswerColumns:
    """Maps columns to parts of the answer, and refuses a header that would leave a part unread."""

    def __init__(self, layout: ExampleLayout, header: Sequence[str]) -> None:
        self._layout = layout
        self.fields: dict[str, FormField] = {}
        self._names: dict[Keys, str] = {}
        for name in header:
            if name in ("text", *layout.inputs) or not (found := self._find(name)):
                continue
            keys, self.fields[name] = found
            if keys in self._names:
                raise InputError(
                    f"The columns {self._names[keys]!r:.60} and {name!r:.60} hold the same field. "
                    "Keep one of them."
                )
            self._names[keys] = name
        self._inner: dict[Keys, dict[str, None]] = {}
        for keys in self._names:
            for depth, key in enumerate(keys):
                self._inner.setdefault(keys[:depth], {})[key] = None
        self._check(header)

    def answer(self, cells: Mapping[str, Any]) -> Any:
        """Builds a row's answer from `cells`, the values of its non-empty columns."""
        stated = {keys: cells[name] for keys, name in self._names.items() if name in cells}
        # Null in an inner cell says that the row has an answer, but not that its object is there.
        split = {
            keys[:depth]
            for keys, value in stated.items()
            for depth in range(len(keys))
            if value is not None or not depth
        }
        return self._joined(self._layout.answer, (), stated, split, None)

    def _find(self, column: str) -> tuple[Keys, FormField] | None:
        field, keys = self._layout.answer, list[str]()
        if column == "expected":
            return (), field
        head, _, tail = column.partition(".")
        is_prefixed = bool(matching(head, ["expected"])) and "expected" not in field.members
        rest = tail if is_prefixed else column
        while rest:
            # The longest name comes first, since a field's own name may have a dot.
            parts = rest.split(".", MAX_DEPTH)
            heads = [".".join(parts[:end]) for end in range(len(parts), 0, -1)]
            head = next((each for each in heads if matching(each, field.members)), parts[0])
            key = matching(head, field.members)
            if key is None and not (keys or is_prefixed):
                return None
            if (key is None and not _is_open(field)) or len(keys) == MAX_DEPTH:
                remedy = f"Choose from {', '.join(field.members):.200}"
                raise InputError(
                    f"The column {column!r:.60} names no field of {'.'.join(keys) or 'the answer'}"
                    f". {remedy if field.members else 'Give all of that in one column'}."
                )
            keys.append(key or head.strip())
            field, rest = field.member(keys[-1]), rest[len(head) + 1 :]
        return (tuple(keys), field) if keys else None

    def _check(self, header: Sequence[str]) -> None:
        layout, members = self._layout, self._layout.answer.members
        others = [name for name in header if name not in self.fields]
        strays = [name for name in others if name not in layout.names]
        for name, field in members.items():
            for stray in strays:
                if (key := matching(stray, field.members)) and not self._has((name, key)):
                    raise InputError(
                        f"The column {stray!r:.60} looks like a field of {name}. Name it "
                        f"'{name}.{key}', or remove it."
                    )
        lacking = [*self._lacking(layout.answer, ())]
        # An inner object is compared whole, so none of its fields can be left unscored.
        needed = [keys for keys in lacking if layout.needs_every_field or len(keys) > 1]
        if self.fields and needed:
            name = ".".join(min(needed))
            raise InputError(f"The examples have no column {name!r:.60}. Add it.")
        wanted = ["expected"] * (not self.fields) + [".".join(keys) for keys in lacking]
        try:
            refuse_typos(others, layout.names, wanted)
            # A typo before the dot would leave the column unread, whatever the others hold.
            heads = [name.partition(".")[0] for name in strays if "." in name]
            refuse_typos(heads, layout.names, [n for n in members if members[n].members])
        except InputError as error:
            raise InputError(f"The header: {error}") from error

    def _has(self, keys: Keys) -> bool:
        return keys in self._names or keys in self._inner

    def _lacking(self, field: FormField, keys: Keys) -> Iterator[Keys]:
        if keys in self._names:
            return
        for name, member in field.members.items():
            if self._has(inner := (*keys, name)):
                yield from self._lacking(member, inner)
            else:
                yield inner

    def _joined(
        self, field: FormField, keys: Keys, stated: Mapping[Keys, Any], split: set[Keys], outer: Any
    ) -> Any:
        """Builds the value at `keys` from its own column and those of its nested fields.

        `split` holds the paths of objects with a filled cell among their fields. `outer` is the
        value that an enclosing object's column gives for this field.
        """
        value = stated.get(keys, outer)
        is_split = keys in split
        if (outer is not None and not agree(value, outer)) or (
            is_split and not isinstance(value, dict) and (keys in stated or value is not None)
        ):
            raise InputError(
                f"The columns give {'.'.join(keys) or 'the answer'} in two ways that differ. "
                "Keep one of them."
            )
        if value is None and not is_split:
            return self._empty(field, keys) if keys else None
        if keys not in self._inner or not isinstance(value, dict | None):
            return value
        record = dict(value or {})
        unnamed = field.members if keys and value is None else ()
        for name in dict.fromkeys([*unnamed, *self._inner[keys]]):
            member = field.member(name)
            record[name] = self._joined(member, (*keys, name), stated, split, record.get(name))
            if record[name] is None and not (member.is_nullable or member.is_required):
                del record[name]
        return record

    def _empty(self, field: FormField, keys: Keys) -> Any:
        """Returns the value that an empty cell stands for, or raises if the schema allows none.

        An empty cell is never skipped, since that would make any answer right.
        """
        needed = replace(field, is_required=True)
        if field.is_nullable or (field.kind == "any" and not fault_of(needed, None)):
            return None
        if field.kind == "list" and not fault_of(field, []):
            return []
        # The output of a user's agent has a default where the extractor's has nothing.
        if not field.is_required and self._layout.needs_every_field:
            return None
        if field.members and len(keys) < MAX_DEPTH:
            record = {n: self._empty(member, (*keys, n)) for n, member in field.members.items()}
            return {
                n: v for n, v in record.items() if v is not None or field.members[n].is_nullable
            }
        remedy = "Write yes or no" if field.kind == "flag" else "Give its value"
        raise InputError(
            f"{'.'.join(keys)!r:.60} is empty, and cannot be null. {remedy}, or let the schema "
            "take null there."
        )


def _is_open(field: FormField) -> bool:
    others = field.schema.get("additionalProperties", not field.members)
    return (field.kind == "record" or not field.schema) and others is not False
