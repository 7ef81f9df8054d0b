"""Matches the keys and columns that people write to the names of a schema."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from orchestra_engine.errors import InputError

_TYPO_SIMILARITY = 0.75


def matching(written: str, names: Collection[str]) -> str | None:
    """Returns the name that matches `written`, or None if none or several do.

    Case, spaces, hyphens and underscores are ignored.
    """
    if written in names:
        return written
    alike = {name for name in names if _folded(name) == _folded(written)}
    return alike.pop() if len(alike) == 1 else None


def renamed(row: Mapping[Any, Any], names: Collection[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in row.items():
        name = matching(str(key), names) or str(key)
        if name in found:
            raise InputError(f"It gives {name!r:.60} twice. Keep one of them.")
        found[name] = value
    return found


def refuse_typos(written: Collection[str], names: Collection[str], wanted: Sequence[str]) -> None:
    """Refuses a misspelt key, which would otherwise pass for an absent value."""
    lacking = [name for name in wanted if name not in written]
    for key in written:
        if key not in names and (meant := get_close_matches(key, lacking, 1, _TYPO_SIMILARITY)):
            raise InputError(f"It has {key!r:.60} and no {meant[0]!r:.60}. Mend the name.")


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).casefold()
