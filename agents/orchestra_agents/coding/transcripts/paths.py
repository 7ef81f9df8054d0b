"""Paths to values inside a message, and replacing the text at those paths."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]
"""The same as the engine's `Message`, whose module is too slow for a hook to import."""

Path: TypeAlias = tuple[str | int, ...]
"""The keys that lead to a value. They may go into JSON held in a string, such as tool arguments."""


def replaced(value: Any, changes: Iterable[tuple[Path, str]]) -> Any:
    """Returns a copy of `value` with the changes made. Unchanged parts are shared with `value`."""
    below: dict[str | int, list[tuple[Path, str]]] = defaultdict(list)
    for path, text in changes:
        if not path:
            return text
        below[path[0]].append((path[1:], text))
    copy = json.loads(value) if isinstance(value, str) else value.copy()
    for key, inner in below.items():
        copy[key] = replaced(copy[key], inner)
    if isinstance(value, str):
        return json.dumps(copy, ensure_ascii=False, separators=(",", ":"))
    return copy
