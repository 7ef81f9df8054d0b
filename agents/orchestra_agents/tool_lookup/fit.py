"""The evidence that the best tool suits the query, for the calibrations to weigh."""

from __future__ import annotations

import math
from collections.abc import Sequence

from orchestra_agents.calibration import log_odds
from orchestra_agents.context import Context
from orchestra_agents.retrieval.index import Hit
from orchestra_agents.skills.general_choices import choose_tool
from orchestra_agents.text.words import terms
from orchestra_agents.tool_lookup.catalog import Snapshot, one_line

CONTEXT = 5
"""The hits among which the best one is judged."""
OFFERED = 7
"""The tools in a canvas. The skill was trained on as many."""
CANVASES = 2
SEARCH_WEIGHT = 15.0
"""What a search's score is worth, against the logarithm of the denoiser's probability."""
FAINT = 1e-3

Evidence = tuple[str, dict[str, float]]
"""The name of the calibration that applies, and its features."""


def search_evidence(query: str, hits: Sequence[Hit], catalog: Snapshot) -> Evidence:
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


async def denoised_choice(
    ctx: Context, query: str, hits: Sequence[Hit], catalog: Snapshot
) -> tuple[list[Hit], Evidence]:
    """Embedders see a shared subject. The denoiser reads the request beside the best tools, and so
    can tell deleting from creating."""

    async def choose(some: Sequence[Hit]) -> list[tuple[Hit, float]]:
        tools = [catalog.tools[hit.position] for hit in some]
        offered = [(tool.own_name, one_line(tool)) for tool in tools]
        return [*zip(some, await choose_tool(ctx, query, offered), strict=True)]

    def ranked(shares: Sequence[tuple[Hit, float]]) -> list[tuple[Hit, float]]:
        return sorted(shares, key=lambda e: -SEARCH_WEIGHT * e[0].score - math.log(e[1] + FAINT))

    top = hits[: CANVASES * OFFERED]
    count = math.ceil(len(top) / OFFERED)
    heats = await ctx.gather(*(choose(top[first::count]) for first in range(count)))
    order = ranked([each for heat in heats for each in heat])
    # The best of the canvases have not yet been read side by side.
    if count > 1:
        order[:CONTEXT] = ranked(await choose([hit for hit, _ in order[:CONTEXT]]))
    (best, share), others = order[0], [hit.score for hit, _ in order[1:]]
    features = {
        "log-odds": log_odds(share),
        "similarity": best.similarity or 0.0,
        "lead": best.score - max(others, default=best.score),
    }
    return [*(hit for hit, _ in order), *hits[len(top) :]], ("tool, denoised", features)
