"""A file's text as JSON or JSON Lines, within limits."""

from __future__ import annotations

import json
from typing import Any

from orchestra_engine.errors import InputError

MAX_DEPTH = 64
TOO_DEEP = f"The conversation nests more than {MAX_DEPTH} levels deep. Flatten it."


def decode(text: str, warnings: list[str]) -> Any:
    """One JSON value, or the list of a JSON Lines file's records."""
    text = text.removeprefix("\ufeff")
    if not text.strip():
        raise InputError("The file is empty. Give a conversation as JSON or JSON Lines.")
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" or "\n" in text[: error.pos].strip():
                raise _not_json(error, error.lineno) from None
        return _decode_lines(text, warnings)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except InputError:
        raise
    except ValueError as error:  # an integer of thousands of digits
        raise InputError(f"The file holds a value that cannot be read: {error}.") from None


def nests_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return False
    return True


def _decode_lines(text: str, warnings: list[str]) -> list[Any]:
    records = []
    lines = text.rstrip().split("\n")  # not splitlines: U+2028 may stand inside a string
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records.append(json.loads(line))
        except json.JSONDecodeError as error:
            if number < len(lines):
                raise _not_json(error, number) from None
            warnings.append(f"Skipped line {number}, the last, which is only half written.")
    return records


def _not_json(error: json.JSONDecodeError, line: int) -> InputError:
    return InputError(
        f"The file is not valid JSON: {error.msg.removesuffix(' at').lower()} at line {line}, "
        f"column {error.colno}. Give a conversation as JSON or JSON Lines."
    )
