"""The expected layout of a file of examples, and the labelled rows that are read from it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from orchestra_agents.forms.fields import FormField
from orchestra_engine.errors import InputError

T = TypeVar("T")

MAX_EXAMPLES = 100_000


def limited(rows: Iterable[T]) -> list[T]:
    if len(kept := [*islice(rows, MAX_EXAMPLES + 1)]) > MAX_EXAMPLES:
        raise InputError(f"There are over {MAX_EXAMPLES:,} examples. Give a sample of them.")
    return kept


@dataclass(frozen=True)
class ExampleLayout:
    inputs: Mapping[str, FormField]
    """The input's fields, as far as they are known. Any input may also be given as `text`."""
    answer: FormField
    needs_every_field: bool = True
    """Whether a table with a column for one of the answer's fields must have one for each."""

    @property
    def names(self) -> list[str]:
        return [*self.inputs, "text", "expected", "id"]


@dataclass(frozen=True)
class Labelled:
    """An input, and the answer to it."""

    place: str
    """The row's place in the file, as an error message names it."""
    given: dict[str, Any]
    """The row without its expected answer."""
    expected: Any = None
    has_answer: bool = False
    """Whether the row has an answer. `expected` cannot tell, because null can be an answer."""
    is_from_table: bool = False
    """Whether the row is from CSV, where an untyped value is a string but may mean a number."""

    def unanswered(self, remedy: str) -> str:
        if not self.is_from_table:
            return f'{self.place} has no answer in "expected". {remedy}.'
        return (
            f'{self.place} has no answer, in "expected" or in a field\'s column. {remedy}. Where '
            "the answer is that nothing is there, write null in a cell."
        )
