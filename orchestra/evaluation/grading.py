"""Compares an answer with the expected one, field by field."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from orchestra.evaluation.answers import SURE, AgentAnswer, AnswerForm
from orchestra.evaluation.result import FieldResult
from orchestra.examples.values import conformed, decoded, fault_of
from orchestra_agents.forms.fields import FormField
from orchestra_agents.skills.shorthand import WHOLE, agree


@dataclass(frozen=True)
class Expectation:
    """A row's expected answer, against which the agent's answer is graded."""

    form: AnswerForm
    value: Any
    is_from_table: bool

    @classmethod
    def of(cls, form: AnswerForm, expected: Any, is_from_table: bool) -> Expectation:
        schema = form.details if form.details and isinstance(expected, dict) else form.answer
        expected = conformed(schema, expected)
        names = [name for name in schema.members if name != SURE or form.is_extracted]
        if len(names) == 1 and not isinstance(expected, dict | None):
            expected = conformed(schema, {names[0]: expected})
        return cls(form, expected, is_from_table)

    @property
    def names(self) -> list[str]:
        return [*self.value] if isinstance(self.value, dict) else []

    def grade(self, reading: AgentAnswer | None, named: Collection[str]) -> dict[str, FieldResult]:
        """Grades each field. If there is no answer, every field is wrong.

        `named` holds the fields that appear in any row's expected answer.
        """
        is_sure = reading.is_sure if reading else None
        answer = reading and (reading.details if self._is_of_details else reading.answer)
        if not (names := self._scored(named)):
            is_right = reading is not None and self._matches(self._schema, self.value, answer)
            return {
                WHOLE: FieldResult(expected=self.value, got=answer, right=is_right, sure=is_sure)
            }
        is_record, results = isinstance(answer, dict), {}
        for name in names:
            expected = self.value.get(name)
            got = answer.get(name) if isinstance(answer, dict) else answer
            results[name] = FieldResult(
                expected=expected,
                got=got,
                right=is_record and self._matches(self._schema.member(name), expected, got),
                sure=name not in reading.unsure if reading and reading.unsure else is_sure,
            )
        return results

    def fault(self) -> str | None:
        """Returns why the expected value breaks the answer's schema, or None if it fits."""
        forms = [form for form in (self._schema, self.form.written) if form]
        names: Sequence[str | None] = self.names or [None]
        for name in names:
            if all(faults := [self._fault(form, name) for form in forms]):
                return faults[0]
        return None

    def _fault(self, schema: FormField, name: str | None) -> str | None:
        if not (isinstance(self.value, dict) and schema.members):
            return fault_of(schema, _completed(schema, self.value))
        if name is None:
            return None
        if field := schema.members.get(name):
            if field.schema.get("default") is not None and not self.form.is_extracted:
                field = replace(field, is_required=True)  # the output always has it
            fault = fault_of(field, _completed(field, self.value[name]))
            return fault and f"{name}: {fault}"
        is_open = schema.schema.get("additionalProperties") or self._is_of_details
        return None if is_open or self.value[name] is None else f"there is no field {name!r:.60}"

    @property
    def _is_of_details(self) -> bool:
        return self.form.details is not None and isinstance(self.value, dict)

    @property
    def _schema(self) -> FormField:
        return self.form.details if self.form.details and self._is_of_details else self.form.answer

    def _scored(self, named: Collection[str]) -> list[str]:
        """Returns the names of the fields to score.

        A field that the row leaves out is expected to be null, if it can be null.
        """
        if not isinstance(self.value, dict) or self._is_of_details:
            return self.names
        members = self._schema.members
        if self.form.is_extracted:
            absent = [name for name, field in members.items() if field.may_be_absent]
        else:
            absent = [n for n in named if not members or (n in members and members[n].is_nullable)]
        names = dict.fromkeys([*self.value, *absent])
        return [*dict.fromkeys([*(name for name in members if name in names), *names])]

    def _matches(self, field: FormField, expected: Any, got: Any) -> bool:
        if field.kind == "list" and not (field.is_required or field.is_nullable):
            # An empty cell cannot tell a list that is left out from one with no items.
            got = [] if got is None and expected == [] and self.is_from_table else got
        # A cell has no type, and a Decimal is a number in the schema and a text in the output.
        if field.kind == "any" and (self.is_from_table or "anyOf" in field.schema):
            return agree(expected, got) or agree(_untyped(expected), _untyped(got))
        return agree(expected, got)


def _completed(field: FormField, value: Any) -> Any:
    """Normalizes null and absent fields to whichever of the two the schema accepts.

    The two are scored alike, so neither should fail validation.
    """
    if isinstance(value, list):
        return [_completed(field.item, item) for item in value]
    if not (isinstance(value, dict) and field.members):
        return value
    nulls = {name: None for name, member in field.members.items() if member.is_nullable}
    return nulls | {n: _completed(field.member(n), v) for n, v in value.items() if v is not None}


def _untyped(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return decoded(value.lower() if value.lower() in ("true", "false") else value)
    return value
