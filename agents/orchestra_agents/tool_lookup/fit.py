"""The evidence that the best tool suits the query, for the calibrations to weigh."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import partial

from orchestra_agents.calibration import probability
from orchestra_agents.context import Context
from orchestra_agents.retrieval.index import Hit
from orchestra_agents.retrieval.vectors import will_load
from orchestra_agents.text.words import terms
from orchestra_agents.tool_lookup.catalog import Snapshot, one_line
from orchestra_agents.tool_lookup.tool import Tool
from orchestra_agents.tool_lookup.vote import Vote

CONTEXT = 5
"""The hits among which the best one is judged."""
ENTAILMENT_ENCODER = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
"""The validator's too, so that a process holds one."""
OVERRULES_FROM = 0.8

Evidence = tuple[str, dict[str, float]]
"""The name of the calibration that applies, and its features."""


def first_look(query: str, hits: Sequence[Hit], catalog: Snapshot) -> Evidence:
    """Among many tools, what counts is standing out. Among a few, it is likeness to the query."""
    best = hits[0]
    asked = set(terms(query))
    described = set(catalog.index.entries[best.position].terms)
    shared = {"shared terms": math.log1p(len(asked & described))}
    if len(hits) >= CONTEXT:
        lead = {"lead": best.score - hits[CONTEXT - 1].score}
        return ("tool, words", lead | shared) if best.similarity is None else ("tool", lead)
    name = set(terms(catalog.tools[best.position].own_name))
    features = shared | {
        "share of the name": len(asked & name) / max(1, len(name)),
        "has rivals": float(len(hits) > 1),
    }
    if best.similarity is None:
        return "few tools, words", features
    return "few tools", features | {"similarity": best.similarity}


async def second_look(
    ctx: Context, query: str, hits: Sequence[Hit], catalog: Snapshot, notes: list[str]
) -> Evidence:
    """Embedders see a shared subject; entailment tells deleting from creating."""
    kind, features = first_look(query, hits, catalog)
    encoder = await ctx.encoder(ENTAILMENT_ENCODER)
    if encoder is None:
        return kind, features
    if not await will_load(
        ctx, f"The encoder {encoder.name}", partial(encoder.score, [("", "")]), notes
    ):
        return kind, features
    pair = f"The user says: {query}", _as_wish(catalog.tools[hits[0].position])
    [logits] = await encoder.score([pair])
    return f"{kind}, second look", {
        **features,
        "over contradiction": logits["entailment"] - logits["contradiction"],
        "over neutral": logits["entailment"] - logits["neutral"],
    }


async def third_look(
    ctx: Context,
    query: str,
    hits: Sequence[Hit],
    catalog: Snapshot,
    before: Evidence,
    vote: Vote,
    notes: list[str],
) -> tuple[list[Hit], Evidence]:
    """The order after a small model's vote, which overrules the encoders only when it is sure."""
    hits, names = list(hits), [catalog.tools[hit.position].name for hit in hits]
    if vote.name in names[1:] and vote.probability >= OVERRULES_FROM:
        hits.insert(0, hits.pop(names.index(vote.name)))
        if hits[0].is_reranked:
            before = await second_look(ctx, query, hits, catalog, notes)
        else:
            before = first_look(query, hits, catalog)
    agrees = vote.name == catalog.tools[hits[0].position].name
    confidence = probability(*before)
    features = {
        "before": math.log((confidence + 1e-3) / (1 - confidence + 1e-3)),
        "vote": vote.probability**2 if agrees else 0.0,
        # The model calls the nearest tool even if that does the opposite of what was asked.
        "contradiction": -min(before[1].get("over contradiction", 0), 0),
    }
    return hits, ("tool, vote" if len(hits) > 1 else "one tool, vote", features)


def _as_wish(tool: Tool) -> str:
    """Descriptions open with a verb: "Switches branches" becomes a wish to switch branches."""
    verb, _, rest = one_line(tool).partition(" ")
    verb = re.sub(r"(?<=ch|sh|ss)es$|(?<!s)s$", "", re.sub("ies$", "y", verb.lower()))
    return f"The user wants to {verb} {rest}".rstrip(". ") + "."
