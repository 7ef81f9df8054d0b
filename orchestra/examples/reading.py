"""Reads examples from JSON Lines, a JSON array, CSV, or Python objects."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from pydantic_core import to_jsonable_python

from orchestra.examples.chats import chat_row
from orchestra.examples.layout import ExampleLayout, Labelled, limited
from orchestra.examples.names import refuse_typos, renamed
from orchestra.examples.tables import table_rows
from orchestra.examples.values import conformed, decoded
from orchestra_engine.errors import InputError

MAX_FILE_BYTES = 256 * 2**20

Examples: TypeAlias = str | os.PathLike[str] | Iterable[Any]
"""A file's path, or rows, or (input, output) pairs."""


def read_examples(examples: Examples, layout: ExampleLayout) -> list[Labelled]:
    if isinstance(examples, str | os.PathLike):
        return parse_rows(_content(Path(examples).expanduser()), layout)
    rows = enumerate(limited(examples), 1)
    return [labelled(f"Example {number}", _as_row(row), layout) for number, row in rows]


def parse_rows(content: str, layout: ExampleLayout) -> list[Labelled]:
    content = content.removeprefix("\N{BYTE ORDER MARK}")
    if "\0" in content:
        raise InputError("The examples are not UTF-8 text. Save the file as UTF-8.")
    opening = content.lstrip()[:1]
    if opening not in ("{", "[", ""):
        return [*table_rows(content, layout)]
    return [labelled(place, row, layout) for place, row in limited(_json_rows(content, opening))]


def labelled(place: str, row: Any, layout: ExampleLayout) -> Labelled:
    """Splits a decoded row into its input and its expected answer."""
    if not isinstance(row, Mapping):
        raise InputError(f'{place} is {row!r:.60}. Give an object with "text" and "expected".')
    with naming(place):
        given = renamed(row, [*layout.names, "messages"])
        if _is_chat(given, layout):
            given = chat_row(given.pop("messages"), layout.answer) | given
        refuse_typos(given, layout.names, ["expected"])
        if "expected" not in given:
            return Labelled(place, given)
        expected = given.pop("expected")
        is_blank = expected == "" and layout.answer.kind not in ("text", "any")
        if (expected is None and not layout.answer.is_nullable) or (
            is_blank and "" not in layout.answer.options
        ):
            return Labelled(place, given)
        return Labelled(place, given, conformed(layout.answer, expected), has_answer=True)


@contextmanager
def naming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except RecursionError as error:
        raise InputError(f"{place} is nested too deeply. Simplify it.") from error


def _is_chat(row: Mapping[str, Any], layout: ExampleLayout) -> bool:
    """Whether a row is in OpenAI's chat format, and its messages cannot be the input itself."""
    if "messages" not in row or row.keys() & {"text", *layout.inputs}:
        return False
    return bool(layout.inputs) or "expected" not in row


def _json_rows(content: str, opening: str) -> Iterator[tuple[str, Any]]:
    if opening == "[":
        for number, row in enumerate(_json("The file", content), 1):
            yield f"Item {number}", row
        return
    for number, line in enumerate(io.StringIO(content, newline=None), 1):
        if line.strip() == "{":  # one object, laid out over several lines
            yield f"Line {number}", _json("The file", content)
            return
        if line.strip():
            yield f"Line {number}", _json(f"Line {number}", line.lstrip("\N{BYTE ORDER MARK}"))


def _json(place: str, text: str) -> Any:
    try:
        return decoded(text)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{place} is not JSON ({error}). Give one object a line, or one array of them."
        ) from error


def _as_row(example: Any) -> Any:
    if isinstance(example, tuple | list) and len(example) == 2:
        example = dict(zip(("text", "expected"), example, strict=True))
    if not isinstance(example, Mapping):
        return {"text": example}
    if "expected" not in example:
        return example
    return {**example, "expected": to_jsonable_python(example["expected"], by_alias=True)}


def _content(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) <= MAX_FILE_BYTES:
            return data.decode()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({error}). Give a UTF-8 file.") from error
    raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it.")
