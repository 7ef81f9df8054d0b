"""Examples, from JSON Lines, a JSON array or CSV."""

from __future__ import annotations

import csv
import io
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from orchestra_agents.forms.fields import FormField
from orchestra_agents.forms.outputs import as_text
from orchestra_agents.skills.shorthand import WHOLE, Shorthand, agree
from orchestra_engine.errors import InputError

MAX_EXAMPLES = 100_000
NAMED_FAULTS = 5

logger = logging.getLogger("orchestra")


@dataclass(frozen=True)
class Example:
    place: str
    """As an error names it."""
    input: Any
    record: Any = None
    """None while it has no answer."""

    @property
    def text(self) -> str:
        return as_text(self.input)


def parse_examples(content: str, shorthand: Shorthand, *, can_label: bool) -> Iterator[Example]:
    """Where nothing `can_label` it, a table's row of empty fields says that all are absent."""
    content = content.removeprefix("\N{BYTE ORDER MARK}")
    if "\0" in content:
        raise InputError("The examples are not UTF-8 text. Save the file as UTF-8.")
    if not content.lstrip().startswith(("{", "[")):
        yield from _table(content, shorthand, can_label)
        return
    is_array = content.lstrip().startswith("[")
    if is_array:
        rows = [(f"Item {n}", row) for n, row in enumerate(_json("The file", content), 1)]
    else:
        lines = enumerate(io.StringIO(content, newline=None), 1)
        rows = [(f"Line {n}", _json(f"Line {n}", line)) for n, line in lines if line.strip()]
    for place, row in rows:
        yield example_of(place, row, shorthand)


def example_of(place: str, row: Any, shorthand: Shorthand) -> Example:
    if not isinstance(row, Mapping) or row.get("text") is None:
        raise InputError(f'{place} is {row!r:.60}. Give an object with "text" and "expected".')
    expected = row.get("expected")
    is_null_an_answer = shorthand.is_wrapped and shorthand.fields[WHOLE].is_nullable
    if expected is None and not ("expected" in row and is_null_an_answer):
        return Example(place, row["text"])
    if isinstance(expected, str) and not shorthand.is_wrapped:
        with suppress(ValueError, RecursionError):  # as a spreadsheet's export has it
            expected = json.loads(expected)
    return Example(place, row["text"], shorthand.record(expected))


def checked(examples: Iterable[Example], shorthand: Shorthand) -> list[Example]:
    """Each text once, with its latest answer. A copy in both parts would flatter the skill."""
    by_text: dict[str, Example] = {}
    faults = []
    for number, example in enumerate(examples):
        if number == MAX_EXAMPLES:
            raise InputError(f"There are over {MAX_EXAMPLES:,} examples. Give a sample of them.")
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


def _json(place: str, text: str) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: None)  # pandas writes NaN for a gap
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{place} is not JSON ({error}). Give one object a line, or one array of them."
        ) from error


def _table(content: str, shorthand: Shorthand, can_label: bool) -> Iterator[Example]:
    """A `text` column, and then `expected` or a column for each field."""
    rows = _cells(content)
    _, header = next(rows, (0, []))
    names = {name.casefold(): name for name in [*shorthand.fields, "text", "expected"]}
    header = [names.get(name.strip().casefold(), name) for name in header]
    if "text" not in header:
        raise InputError(
            f'The examples\' columns are {header!r:.100}. Give a column "text", or JSON Lines.'
        )
    fields = [name for name in shorthand.fields if name in header and name != "text"]
    if "expected" not in header and (lacking := shorthand.fields.keys() - {*fields}) and fields:
        raise InputError(f"The examples have no column {min(lacking)!r}. Add it, even if empty.")
    for line, cells in rows:
        place, row = f"Line {line}", dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]):
            raise InputError(
                f"{place} has {len(cells)} cells and the header has {len(header)}. Put a value "
                "that holds the separator in quotation marks."
            )
        text = row.get("text", "")
        if (whole := row.get("expected", "").strip()) and "expected" not in fields:
            value = _cell(shorthand.fields[WHOLE], whole) if shorthand.is_wrapped else whole
            yield example_of(place, {"text": text, "expected": value}, shorthand)
            continue
        given = {n: _cell(shorthand.fields[n], c) for n in fields if (c := row.get(n, "").strip())}
        is_answered = given or (fields and not can_label)
        yield Example(place, text, shorthand.read(json.dumps(given)) if is_answered else None)


def _cells(content: str) -> Iterator[tuple[int, list[str]]]:
    first = content.lstrip().partition("\n")[0]
    source = io.StringIO(content, newline="")
    reader, line = csv.reader(source, delimiter=max(",;\t", key=first.count), strict=True), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not (line == 1 and cells[0].startswith("sep=")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} is not CSV ({error}). Check its quotation marks.") from error


def _cell(field: FormField, cell: str) -> Any:
    """A table has only text, so the schema says what it stands for."""
    if field.fault(cell) is None:
        return cell
    for spelling in (cell, cell.lower()):
        with suppress(ValueError, RecursionError):
            return json.loads(spelling, parse_constant=lambda _: None)
    return cell
