"""The value that one rung of a cascade found for a field."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from orchestra_agents.context import Rung
from orchestra_agents.text.words import Span

DOUBTFUL = 0.5
"""The confidence cap for a value that is ambiguous, has a competitor, or is not in the text."""


@dataclass(frozen=True)
class FieldValue:
    value: Any
    confidence: float
    rung: Rung
    spans: dict[str, Span] = field(default_factory=dict)
    """The words that each value came from, by a path such as `total` or `items.0.sku`."""
    inner: dict[str, float] = field(default_factory=dict)
    """The confidence of its parts, by path, where they have their own."""

    def doubted(self) -> FieldValue:
        inner = {path: min(each, DOUBTFUL) for path, each in self.inner.items()}
        return replace(self, confidence=min(self.confidence, DOUBTFUL), inner=inner)
