"""Reads the FILE of `orchestra run`: JSON Lines, one JSON document, a table, or plain text."""

from __future__ import annotations

import io
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from orchestra.cli.common import MAX_FILE_BYTES
from orchestra.examples.grid import has_column
from orchestra.examples.inputs import InputForm
from orchestra.examples.tables import input_rows
from orchestra_engine.errors import InputError

MAX_LINE_CHARACTERS = 64 * 2**20

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
# Also matches JSON after a code fence or comments, so that those are reported as a syntax error.
_OPENS_JSON = re.compile(r'(?:\s*(?:```|//|#).*\n){0,3}\s*(?:\[\s*\{\s*"|\{\s*\n)')
_BAD_BYTE = re.compile("[\udc80-\udcff]")  # as surrogateescape leaves one


@dataclass(frozen=True)
class Row:
    place: str
    """The row's place in the file, as an error message names it."""
    data: Any
    """The decoded input, or the `InputError` that says why there is none."""


def read_rows(file: str, inputs: InputForm, is_plain: bool = False) -> Iterator[Row]:
    """Yields the inputs in a file.

    JSON Lines are yielded as they arrive. Plain text becomes the text field of a single input.
    """
    text_field = inputs.text_field
    try:
        with io.TextIOWrapper(
            sys.stdin.buffer if file == "-" else Path(file).open("rb"),
            encoding="utf-8-sig",
            errors="surrogateescape",  # so that a bad byte fails only its own line
        ) as source:
            head = ""
            while not head.strip() and (line := source.readline(MAX_LINE_CHARACTERS + 1)):
                head += line
            if "\0" in head:
                raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
            if not is_plain and _opens_lines(file, head, text_field):
                yield from _lines(io.StringIO(head), source)
                return
            text = head + source.read(MAX_FILE_BYTES + 1 - len(head))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
    rows = None
    if not is_plain:
        is_table = file.lower().endswith(_TABLE_SUFFIXES)
        rows = _table(file, text, inputs) if is_table else _document(file, text, text_field)
    yield from [Row(file, {text_field: _readable(file, text)})] if rows is None else rows


def decode(text: str, remedy: str) -> Any:
    if _BAD_BYTE.search(text):
        raise InputError("It is not UTF-8 text. Save the file as UTF-8.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, " * (error.lineno > 1) + f"column {error.colno}"
        raise InputError(f"It is not JSON ({error.msg}: {place}). {remedy}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            "Its JSON is nested too deeply or has a huge number. Simplify it."
        ) from error


def _opens_lines(file: str, head: str, text_field: str | None) -> bool:
    first = _line(head)
    if file == "-" or file.lower().endswith(_LINES_SUFFIXES):
        return isinstance(first, dict | str)
    return _is_input(first, text_field)


def _document(file: str, text: str, text_field: str | None) -> Iterator[Row] | None:
    """Parses a text whose first line is not an input by itself. Returns None for plain text."""
    try:
        data = decode(text, "Give one JSON object a line, or one array of them.")
    except InputError as error:
        if _OPENS_JSON.match(text) and _names(text_field, text):
            raise InputError(f"{file}: {error}") from error
        return _lines(io.StringIO(text)) if _is_lines(file, text, text_field) else None
    items = data if isinstance(data, list) else [data]
    are_texts = text_field != "value" and all(isinstance(item, str) for item in items)
    if text_field and not (are_texts or any(_is_input(item, text_field) for item in items)):
        print(
            f"orchestra: {file} has no {text_field!r} field, so all of it is one.", file=sys.stderr
        )
        return None
    return (Row(f"Item {number}", item) for number, item in enumerate(items, 1))


def _table(file: str, text: str, inputs: InputForm) -> Iterator[Row] | None:
    """Reads a table as `orchestra eval` does. Returns None if the whole table is one text."""
    field = inputs.text_field
    if not has_column(text, {field, "text"} if field else inputs.fields):
        if not field:
            raise InputError(
                f"{file} has no column for the input. Give it a header that names the input's "
                f"fields: {', '.join(inputs.fields)}."
            )
        print(f"orchestra: {file} has no {field!r} column, so all of it is one.", file=sys.stderr)
        return None
    if _BAD_BYTE.search(text):
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV UTF-8.")
    rows, unused = [], dict[str, None]()
    for place, cells in input_rows(text, inputs.fields):
        data, others = inputs.split(cells)
        rows.append(Row(place, data | {"id": cells["id"]} if "id" in cells else data))
        unused |= dict.fromkeys(others)
    if unused:
        print(f"orchestra: These columns are no input: {[*unused]!r:.200}.", file=sys.stderr)
    return iter(rows)


def _is_lines(file: str, text: str, text_field: str | None) -> bool:
    """Whether the text is meant as JSON Lines, though its first line is bad or a bare string."""
    return (
        text_field is None
        or file.lower().endswith(_LINES_SUFFIXES)
        or (text.lstrip().startswith("{") and _names(text_field, text))
        or any(_is_input(_line(line), text_field) for line in text.strip().split("\n", 3)[1:3])
        or all(isinstance(_line(line), str) for line in io.StringIO(text) if line.strip())
    )


def _names(text_field: str | None, text: str) -> bool:
    return text_field is None or re.search(rf'"{text_field}"\s*:', text) is not None


def _is_input(data: Any, text_field: str | None) -> bool:
    return isinstance(data, dict) and (text_field is None or text_field in data)


def _lines(*sources: TextIO) -> Iterator[Row]:
    lines = chain(*(iter(partial(each.readline, MAX_LINE_CHARACTERS + 1), "") for each in sources))
    for number, line in enumerate(lines, 1):
        rest = line
        while rest and not rest.endswith("\n"):  # skip what is past the limit
            rest = next(lines, "")
        if line.strip():
            yield Row(f"Line {number}", _line(line))


def _line(line: str) -> Any:
    if len(line) > MAX_LINE_CHARACTERS:
        return InputError(
            f"It is over the limit of {MAX_LINE_CHARACTERS:,} characters. Shorten it."
        )
    try:
        return decode(line.rstrip("\n"), "Give one JSON object a line.")
    except InputError as error:
        return error


def _readable(file: str, text: str) -> str:
    text, count = _BAD_BYTE.subn("\N{REPLACEMENT CHARACTER}", text)
    if count:
        print(f"orchestra: {file} is not all UTF-8, so {count:,} bytes are lost.", file=sys.stderr)
    return text
