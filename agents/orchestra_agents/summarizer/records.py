"""Outlines JSON: values by path, and for a list of records, counts and the notable records."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from orchestra_agents.summarizer.outline import OutlineLine, clip, listed
from orchestra_agents.text.words import spell_out

MAX_DEPTH = 8
MAX_DETAILS = 20_000
MAX_CATEGORIES = 6
FEW_RECORDS = 5
VALUE_CHARACTERS = 100

_NAMING = ("name", "title", "number", "id", "key", "path")
_INFORMATIVE_KEYS = {
    "error",
    "errors",
    "message",
    "msg",
    "reason",
    "status",
    "state",
    "level",
    "severity",
}
_INFORMATIVE_KEYS |= {
    "result",
    "conclusion",
    "code",
    "phase",
    "summary",
    "description",
    "detail",
    "version",
}
_TROUBLE = re.compile(
    r"(?i)\b(?:error|fail(?:ed|ure)?|fatal|critical|denied|timed?[ _]?out)\b|Error|BackOff"
)
_OPAQUE = re.compile(r"\w+://\S+|(?=\D*\d\D*\d\D*\d)[\w+=-]{20,}|\d{4}-\d\d-\d\dT\S+")


def read_json(text: str) -> Any:
    """Parses a JSON object, a JSON array or JSON Lines. Returns None for any other text."""
    if not (text := text.lstrip("\ufeff \t\r\n")).startswith(("{", "[")):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, RecursionError):
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    return None


def json_outline(text: str) -> Iterator[OutlineLine]:
    data = read_json(text)
    yield from [OutlineLine(text, 1)] if data is None else _outline(data, "", 0)


def _outline(value: Any, path: str, depth: int) -> Iterator[OutlineLine]:
    if isinstance(value, dict) and value and depth < MAX_DEPTH:
        inner = list(value.values())
        if len(inner) > 8 and all(isinstance(each, dict) for each in inner):  # records, by name
            yield from _records([{"key": key} | each for key, each in value.items()], path, depth)
        elif len(inner) > 4 and depth and not any(_is_informative(*pair) for pair in value.items()):
            yield OutlineLine(f"{path}: {listed(value, 4)}", 4.5 - depth / 2)
            yield from (OutlineLine(x.text, x.weight - 4) for x in _members(value, path, depth))
        else:
            yield from _members(value, path, depth)
    elif isinstance(value, list) and any(isinstance(each, dict) for each in value):
        if len(value) == 1:
            yield from _outline(value[0], f"{path}[0]", depth + 1)
        else:
            yield from _records([each for each in value if isinstance(each, dict)], path, depth)
    else:
        shown = listed(map(_show, value), 4) if isinstance(value, list) and value else _show(value)
        yield OutlineLine(f"{path}: {shown}" if path else shown, _weight(path, value) - depth / 2)


def _members(value: dict[str, Any], path: str, depth: int) -> Iterator[OutlineLine]:
    for key, member in value.items():
        yield from _outline(member, f"{path}.{key}" if path else key, depth + 1)


def _records(records: list[dict[str, Any]], path: str, depth: int) -> Iterator[OutlineLine]:
    rows = [dict(_leaves(record, "", depth)) for record in records]
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    for row in rows:
        for field, value in row.items():
            columns[field].append(value)
    naming = [f for f in columns if _last_word(f) in _NAMING and _weight(f, columns[f][0])]
    naming = [f for f in naming if len(set(columns[f])) > 1 and 2 * len(columns[f]) > len(rows)]
    name = max(naming, key=lambda f: _naming_worth(columns[f], len(rows)), default=None)
    names = f" ({listed(map(_show, columns[name]), 3)})" if name else ""
    yield OutlineLine(f"{path}{': ' if path else ''}{len(rows):,} records{names}", 9 - depth / 2)

    labels = [_show(row[name]) if name in row else "" for row in rows]
    for field, values in columns.items():
        tally = Counter(map(_show, values))
        weight = min(7, _weight(field, values[0])) - depth / 2 - field.count(".") / 4
        if field == name or (5 * len(values) < len(rows) and not _is_trouble(field, values[0])):
            continue
        if len(tally) <= min(MAX_CATEGORIES, max(2, len(values) // 2)):
            told = ", ".join(f"{value} ×{count:,}" for value, count in tally.most_common())
            rarest, count = tally.most_common()[-1]
            if name and 5 * count <= len(rows):
                having = (
                    x for x, row in zip(labels, rows, strict=True) if _has(row, field, rarest)
                )
                told += f" ({listed(having, 2)})"
            is_varied = len(tally) > 1 or (
                len(values) < len(rows) and _is_trouble(field, values[0])
            )
            yield OutlineLine(f"{field}: {clip(told, 200)}", weight + (0.5 if is_varied else -4))
        elif all(type(value) in (int, float) for value in values):
            yield OutlineLine(f"{field}: {min(values)} to {max(values)}", weight - 2)

    if name and len(set(labels)) > FEW_RECORDS:
        yield OutlineLine(f"others: {listed([*dict.fromkeys(labels)][3:], 24)}", 2.5 - depth / 2)

    troubles: set[str] = set()
    for label, row in zip(labels[:MAX_DETAILS], rows, strict=False):
        fields = [field for field in row if field != name]
        is_trouble = any(_is_trouble(field, row[field]) for field in fields)
        # Of equal fields, one with more to say comes first.
        fields.sort(key=lambda f: -min(7, _weight(f, row[f])) - min(30, len(str(row[f]))) / 30)
        told = ", ".join(
            f"{field} {_show(row[field])}" for field in fields[: 2 if is_trouble else 8]
        )
        weight = 5.5 - depth / 2 if len(rows) <= FEW_RECORDS else 0
        if is_trouble and (shape := re.sub(r"\d+", "0", told)) not in troubles:
            troubles.add(shape)
            weight = 8.5 - depth / 2 - min(3, len(troubles) / 2)
        yield OutlineLine(f"{label}: {told}" if label else told, weight)


def _has(row: dict[str, Any], field: str, shown: str) -> bool:
    return field in row and _show(row[field]) == shown


def _leaves(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yields each non-empty scalar with its path. Only the first item of a list is visited."""
    if isinstance(value, dict) and depth < MAX_DEPTH:
        for key, member in value.items():
            yield from _leaves(member, f"{path}.{key}" if path else key, depth + 1)
    elif isinstance(value, list) and value and depth < MAX_DEPTH:
        yield from _leaves(value[0], f"{path}[0]", depth + 1)
    elif not isinstance(value, dict | list) and value not in (None, ""):
        yield path, value


def _weight(path: str, value: Any) -> float:
    if value in (None, "", [], {}) or (isinstance(value, str) and _OPAQUE.fullmatch(value)):
        return 0
    if _is_trouble(path, value):
        return 9
    return 7 if _is_informative(path, value) else 4


def _is_trouble(path: str, value: Any) -> bool:
    if re.search(r"(?i)(?:^|[._])errors?\b", path):
        return bool(value)
    is_state = _last_word(path) in _INFORMATIVE_KEYS - {"description"} and isinstance(value, str)
    return is_state and bool(_TROUBLE.search(value))


def _is_informative(path: str, value: Any) -> bool:
    return _last_word(path) in _INFORMATIVE_KEYS or _last_word(path) in _NAMING[:2]


def _naming_worth(values: list[Any], count: int) -> float:
    is_readable = isinstance(values[0], str)
    return len(set(values)) / count + is_readable / 2


@lru_cache(maxsize=4096)
def _last_word(path: str) -> str:
    return spell_out(path[-40:].removesuffix("[0]")).rpartition(" ")[2].lower()


def _show(value: Any) -> str:
    if isinstance(value, dict | list) and value:
        return "{…}" if isinstance(value, dict) else "[…]"
    return clip(value if isinstance(value, str) else json.dumps(value), VALUE_CHARACTERS)
