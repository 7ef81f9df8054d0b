"""The evidence that the best tool suits the query, for the calibrations to weigh."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from orchestra_agents.calibration import log_odds
from orchestra_agents.context import Context
from orchestra_agents.retrieval.index import RERANK_DEPTH, Hit
from orchestra_agents.skills.descriptions import tool_words
from orchestra_agents.skills.general_choices import choose_tool
from orchestra_agents.skills.general_embedder import tool_embedder
from orchestra_agents.text.words import terms
from orchestra_agents.tool_lookup.catalog import Snapshot, one_line
from orchestra_agents.tool_lookup.tool import Tool

CONTEXT = 5
"""How many hits the best one is compared with."""
OFFERED = 7
"""How many tools the denoiser compares at once. The skill was trained on this many."""
SKILL_WEIGHT = 0.45
"""The weight of the skill's cosine, relative to the search's score."""

Evidence = tuple[str, dict[str, float]]
"""The name of the calibration that applies, and its features."""


def search_evidence(query: str, hits: Sequence[Hit], catalog: Snapshot) -> Evidence:
    """Returns the retrieval evidence for the best hit.

    Among many tools that is its lead over the others, and among few its similarity to the query.
    """
    best = hits[0]
    asked = set(terms(query))
    described = set(catalog.index.entries[best.position].terms)
    shared = {"shared terms": math.log1p(len(asked & described))}
    if len(hits) >= CONTEXT:
        lead = {"lead": best.score - hits[CONTEXT - 1].score}
        return ("tool, words", lead | shared) if best.similarity is None else ("tool", lead)
    features = shared | {
        "share of the name": _share_of_name(query, catalog.tools[best.position]),
        "has rivals": float(len(hits) > 1),
    }
    if best.similarity is None:
        return "few tools, words", features
    return "few tools", features | {"similarity": best.similarity}


async def denoised_choice(
    ctx: Context, wordings: Sequence[str], hits: Sequence[Hit], catalog: Snapshot
) -> tuple[list[Hit], Evidence]:
    """Reranks the hits with the general skills, and returns them with evidence for the best.

    An ordinary embedder matches on the subject, whereas the skills were trained to match on the
    action. The matching skill reorders the top hits. The choices skill then reads the request
    beside them, to confirm the first.
    """
    top, rest = hits[:RERANK_DEPTH], hits[RERANK_DEPTH:]
    tools = {hit.position: catalog.tools[hit.position] for hit in top}
    about = {at: (tool.own_name, one_line(tool)) for at, tool in tools.items()}
    embedder = await tool_embedder(ctx)
    vectors = await embedder.passages([tool_words(*each) for each in about.values()])
    cosines = dict(zip(about, (vectors @ await embedder.query(*wordings)).tolist(), strict=True))
    top = [
        replace(hit, score=hit.score + SKILL_WEIGHT * (cosines[hit.position] - hit.score))
        for hit in top
    ]
    top.sort(key=lambda hit: -hit.score)
    shares = await choose_tool(ctx, wordings[0], [about[hit.position] for hit in top[:OFFERED]])
    features = {
        "cosine": cosines[top[0].position],
        "similarity": top[0].similarity or 0.0,
        "log-odds": log_odds(shares[0]),
    }
    if top[1:]:
        features["lead"] = math.sqrt(top[0].score - top[1].score)
    else:
        features["share of the name"] = _share_of_name(wordings[0], tools[top[0].position])
    rest = [replace(hit, score=min(hit.score, top[-1].score)) for hit in rest]
    return top + rest, ("tool, denoised" if top[1:] else "one tool, denoised", features)


def _share_of_name(query: str, tool: Tool) -> float:
    name = set(terms(tool.own_name))
    return len(name.intersection(terms(query))) / max(1, len(name))
