"""The examples that a skill is taught with: texts, and records of its schema."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from orchestra.examples.layout import ExampleLayout, Labelled, limited
from orchestra.examples.reading import Examples, labelled, parse_rows, read_examples
from orchestra_agents.forms.fields import FormField
from orchestra_agents.forms.outputs import as_text
from orchestra_agents.skills.shorthand import WHOLE, Shorthand, agree
from orchestra_engine.errors import InputError

NAMED_FAULTS = 5

logger = logging.getLogger("orchestra")


@dataclass(frozen=True)
class Example:
    place: str
    """The row's place in the file, as an error message names it."""
    input: Any
    record: Any = None
    """None while it has no answer."""

    @property
    def text(self) -> str:
        return as_text(self.input)


def parse_examples(content: str, shorthand: Shorthand, *, can_label: bool) -> Iterator[Example]:
    """Parses examples from a file's content.

    Unless `can_label`, a table's row without an answer is refused.
    """
    for row in parse_rows(content, _layout(shorthand)):
        yield _example(row, shorthand, can_label)


def load_examples(examples: Examples, shorthand: Shorthand, *, can_label: bool) -> list[Example]:
    rows = read_examples(examples, _layout(shorthand))
    return [_example(row, shorthand, can_label) for row in rows]


def example_of(place: str, row: Any, shorthand: Shorthand) -> Example:
    return _example(labelled(place, row, _layout(shorthand)), shorthand, can_label=True)


def checked(examples: Iterable[Example], shorthand: Shorthand) -> list[Example]:
    """Validates the examples, and keeps each text once, with its latest answer.

    A text that was both trained on and held out would inflate the scores.
    """
    by_text: dict[str, Example] = {}
    faults = []
    for example in limited(examples):
        if not example.text.strip():
            faults.append(f"{example.place} has no text.")
        elif example.record is not None and (fault := shorthand.fault(example.record)):
            faults.append(f"{example.place} breaks the schema ({fault}).")
        earlier = by_text.get(example.text.strip())
        if earlier and example.record is None:
            example = replace(example, record=earlier.record)
        elif earlier and earlier.record is not None and not agree(earlier.record, example.record):
            logger.warning("%s overrules %s, which has its text.", example.place, earlier.place)
        by_text[example.text.strip()] = example
    if faults:
        more = f" So do {len(faults) - NAMED_FAULTS:,} more." * (len(faults) > NAMED_FAULTS)
        raise InputError(f"{' '.join(faults[:NAMED_FAULTS])}{more} Mend or remove them.")
    return list(by_text.values())


def _layout(shorthand: Shorthand) -> ExampleLayout:
    whole = FormField.of("", shorthand.schema, shorthand.schema)
    answer = shorthand.fields[WHOLE] if shorthand.is_wrapped else replace(whole, is_nullable=False)
    return ExampleLayout({"text": FormField.of("text", {"type": "string"}, {})}, answer)


def _example(row: Labelled, shorthand: Shorthand, can_label: bool) -> Example:
    if row.given.get("text") is None:
        raise InputError(
            f'{row.place} is a row without a text. Give an object with "text" and "expected".'
        )
    if row.is_from_table and not (row.has_answer or can_label):
        raise InputError(row.unanswered("Label it, remove it, or name a deep model to label it"))
    record = shorthand.record(row.expected) if row.has_answer else None
    return Example(row.place, row.given["text"], record)
