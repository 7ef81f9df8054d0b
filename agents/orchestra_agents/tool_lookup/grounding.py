"""What a request gives, and which of a model's arguments it supports."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from orchestra_agents.retrieval.text import terms
from orchestra_agents.tool_lookup.numbers import find_numbers
from orchestra_agents.tool_lookup.tool import Tool

_NEGATION = re.compile(
    r"\b(?:no|not|non|never|without|off|false|skip|(?:disabl|exclud|ignor|omit)\w*)\b|n['’]t\b",
    re.I,
)
_FLAG_WORDS = frozenset(terms("include enable use show get return flag allow has"))


class Given:
    """The words and numbers of a request."""

    def __init__(self, query: str) -> None:
        self.numbers = find_numbers(query)
        self.has_negation = _NEGATION.search(query) is not None
        self._text = query.casefold()
        self._terms = Counter(_terms(query))

    def mentions(self, value: object) -> bool:
        """Whether the request has a text, or at least half of its terms."""
        if isinstance(value, bool) or value is None:
            return True
        if isinstance(value, int | float):
            return any(Decimal(str(value)) in mention for mention in self.numbers)
        own = _terms(text := str(value))
        if not own:
            return bool(text.strip()) and text.casefold() in self._text
        return 2 * sum(term in self._terms for term in own) >= len(own)

    def mentions_flag(self, name: str) -> bool:
        joined = terms(self._text.replace("-", ""))  # multi-player
        return not (set(terms(name)) - _FLAG_WORDS).isdisjoint([*self._terms, *joined])

    def supported(self, value: Any) -> Any:
        """The parts of a value that the request mentions, or None."""
        if isinstance(value, dict):
            members = {key: self.supported(item) for key, item in value.items()}
            return {key: item for key, item in members.items() if item is not None} or None
        if isinstance(value, list):
            return [item for item in map(self.supported, value) if item is not None] or None
        return value if self.mentions(value) else None

    def share_out(self, values: Mapping[str, Any], tool: Tool) -> dict[str, Any]:
        """Gives each mention to one argument, the required ones first.

        A small model that is made to write a value repeats another when the request has none.
        """
        numbers, unused = list(self.numbers), self._terms.copy()

        def claim(value: Any, is_required: bool) -> bool:
            if isinstance(value, dict | list):
                items = value.values() if isinstance(value, dict) else value
                return any([claim(item, is_required) for item in items])  # noqa: C419
            if isinstance(value, bool):
                return True
            if isinstance(value, int | float):
                mention = next((m for m in numbers if Decimal(str(value)) in m), None)
                if mention is not None:
                    numbers.remove(mention)
                return mention is not None
            own = [term for term in _terms(value) if term in self._terms]
            free = [unused[term] > 0 for term in own]
            if own and not (any(free) if is_required else all(free)):
                return False
            unused.subtract(own)
            return True

        required = tool.required
        kept = {
            name
            for name in sorted(values, key=lambda name: name not in required)
            if claim(values[name], name in required)
        }
        return {name: value for name, value in values.items() if name in kept}


def _terms(text: str) -> list[str]:
    return [term.lstrip("0") or "0" for term in terms(text)]


def keep_given(values: Mapping[str, Any], query: str, tool: Tool) -> dict[str, Any]:
    given = Given(query)
    return given.share_out(given.supported(dict(values)) or {}, tool)
