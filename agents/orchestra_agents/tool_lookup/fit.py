"""How likely it is that the best tool suits the query at all."""

from __future__ import annotations

import math
from collections.abc import Sequence

from orchestra_agents.retrieval.index import Hit
from orchestra_agents.retrieval.text import terms
from orchestra_agents.tool_lookup.catalog import Snapshot

CONTEXT = 5
"""The hits among which the best one is judged."""


def fit_features(
    query: str, hits: Sequence[Hit], catalog: Snapshot
) -> tuple[str, dict[str, float]]:
    """The name of the calibration that applies, and its features."""
    best = hits[0]
    asked = set(terms(query))
    name = set(terms(catalog.tools[best.position].own_name))
    described = set(catalog.index.entries[best.position].terms)
    features = {
        "share of the name": len(asked & name) / max(1, len(name)),
        "shared terms": math.log1p(len(asked & described)),
        "lead": best.score - hits[:CONTEXT][-1].score,
        "tools": math.log(min(len(catalog.tools), 300)),
    }
    if best.similarity is None:
        return "tool, words", features
    return "tool", {**features, "similarity": best.similarity}
