"""Reads examples from CSV. Cells are only text, so the schema decides each one's type."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

from orchestra.examples.columns import AnswerColumns, column_names
from orchestra.examples.grid import Grid, read_grid
from orchestra.examples.layout import ExampleLayout, Labelled
from orchestra.examples.notation import Notation, dates_in, decimal_marks, readings
from orchestra.examples.values import conformed, fault_of, is_laid_out, is_whole
from orchestra_agents.forms.fields import FormField
from orchestra_engine.errors import InputError

_BETWEEN_ITEMS = re.compile(r"[,;|\n]")

logger = logging.getLogger("orchestra")


def table_rows(content: str, layout: ExampleLayout) -> Iterator[Labelled]:
    """Yields the examples in a CSV table.

    The table has the input's columns, and either `expected` or a column for each answer field.
    """
    grid = read_grid(content, column_names(layout), partial(_check_header, layout))
    columns = AnswerColumns(layout, grid.header)
    fields = {**layout.inputs, **columns.fields}
    for place, row in _typed_rows(grid, fields, columns.fields):
        filled = {name: row.pop(name) for name in columns.fields if name in row}
        try:
            expected = columns.answer(filled) if filled else None
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        yield Labelled(place, row, expected, has_answer=bool(filled), is_from_table=True)


def input_rows(content: str, fields: Mapping[str, FormField]) -> list[tuple[str, dict[str, Any]]]:
    """Returns each row of a CSV table that needs no answers, with its place in the file."""
    grid = read_grid(content, {"id", "text", *fields}, lambda header: None)
    return [*_typed_rows(grid, fields, answers=())]


def _typed_rows(
    grid: Grid, fields: Mapping[str, FormField], answers: Collection[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Converts each cell to its field's type. `answers` names the columns that are not inputs."""
    notations = _notations(grid, {name: fields[name] for name in grid.header if name in fields})
    for line, cells in grid.rows.items():
        place, row = f"Line {line}", {}
        for name, cell in zip(grid.header, cells, strict=True):
            if name not in fields or (fields[name].kind == "text" and name not in answers):
                if name == "text" or cell.strip() or (name in fields and fields[name].is_required):
                    row[name] = cell
            elif cell.strip():
                try:
                    row[name] = _value(fields[name], cell.strip(), notations[name])
                except InputError as error:
                    raise InputError(f"{place}, column {name!r:.60}: {error}") from error
        yield place, row


def _check_header(layout: ExampleLayout, header: list[str]) -> None:
    if layout.inputs and not {"text", *layout.inputs} & {*header}:
        raise InputError(
            f"The examples' columns are {header!r:.100}. Give a column "
            f'"{next(iter(layout.inputs))}", or JSON Lines.'
        )
    AnswerColumns(layout, header)


def _value(field: FormField, cell: str, notation: Notation) -> Any:
    if cell in ("null", "NULL") and field.may_be_absent and cell not in field.options:
        return None
    if field.kind == "list" and not cell.startswith("[") and cell.casefold() != "null":
        return _plain_list(field, cell)
    value = conformed(field, cell, notation)
    if _is_no_date(field, value):
        raise InputError(f"{cell!r:.60} is no date. Write it as YYYY-MM-DD.")
    return value


def _is_no_date(field: FormField, value: Any) -> bool:
    """Whether a date field holds something else, such as Excel's count of days.

    Schema validation alone would accept such a value.
    """
    return field.schema.get("format") == "date" and not is_laid_out(str(value), field.layout)


def _plain_list(field: FormField, cell: str) -> list[Any]:
    """Parses a list from a cell that is not JSON.

    The cell may be one item or several separated ones. It is accepted only if exactly one of those
    readings fits the schema.
    """
    parts = tuple(filter(None, map(str.strip, _BETWEEN_ITEMS.split(cell))))
    ways = [
        [conformed(field.item, item) for item in way]
        for way in dict.fromkeys([(cell,), parts])
        if way
    ]
    faults = [
        next((f"{v!r:.60} is no date" for v in way if _is_no_date(field.item, v)), None)
        or fault_of(field, way)
        for way in ways
    ]
    fitting = [way for way, fault in zip(ways, faults, strict=True) if not fault]
    if len(fitting) == 1:
        return fitting[0]
    fact = "may be one item or several" if fitting else f"breaks the schema ({faults[-1]})"
    raise InputError(f'{cell!r:.60} {fact}. Write a JSON list of its items, such as ["a", "b"].')


def _notations(grid: Grid, fields: Mapping[str, FormField]) -> dict[str, Notation]:
    """Infers how each column writes its numbers and dates.

    A column's decimal mark comes from its own numbers, or else from those of the other columns.
    """
    shown = {
        name: decimal_marks(grid.column(name), is_whole=is_whole(field))
        for name, field in fields.items()
        if field.kind == "number"
    }
    notations = dict.fromkeys(fields, Notation())
    for name, field in fields.items():
        if field.kind == "date":
            notations[name] = Notation(dates=dates_in(grid.column(name)))
        elif field.kind == "number":
            marks = shown[name] or set().union(*shown.values()) or _likely_marks(grid, name, field)
            notations[name] = Notation(next(iter(marks)) if len(marks) == 1 else None)
    return notations


def _likely_marks(grid: Grid, name: str, field: FormField) -> set[str]:
    """Guesses the decimal mark when no number in the table shows it unambiguously."""
    column = {cell: {*readings(cell).values()} for cell in grid.column(name)}
    doubtful = [cell for cell, values in column.items() if len(values) > 1]
    if is_whole(field):  # beside a plain 12, the zeros of 1.000 are no decimals
        has_plain = any(len(values) == 1 for values in column.values())
        return {"." if "," in cell else "," for cell in doubtful if has_plain}
    if doubtful and grid.delimiter == ",":
        logger.warning(
            "Commas separate the cells, so %r in the column %r is read as %s.",
            *(doubtful[0], name, readings(doubtful[0])["."]),
        )
        return {"."}
    return set()
