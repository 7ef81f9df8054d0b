"""The cascade: an exact name, hybrid retrieval, the record denoiser, then a model if in doubt."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import anyio.to_thread
from pydantic import BaseModel, ConfigDict, Field, field_validator

from orchestra_agents.calibration import probability
from orchestra_agents.context import Context, Rung, Tier
from orchestra_agents.retrieval.decision import ask_model, tier_to_ask
from orchestra_agents.retrieval.index import Hit
from orchestra_agents.retrieval.query_agent import QueryAgent
from orchestra_agents.retrieval.text import MAX_QUERY_CHARACTERS, head_and_tail, without_values
from orchestra_agents.retrieval.vectors import DEFAULT_EMBEDDER
from orchestra_agents.skills.general import can_denoise
from orchestra_agents.text.words import is_english
from orchestra_agents.tool_lookup.arguments import fill_arguments
from orchestra_agents.tool_lookup.catalog import Snapshot, ToolCatalog, one_line
from orchestra_agents.tool_lookup.fit import CONTEXT, OFFERED, denoised_choice, search_evidence
from orchestra_agents.tool_lookup.tool import ToolLike, as_tool
from orchestra_engine.errors import InputError

THRESHOLD = 0.8
ASK_MODEL_FROM = 0.05
DOUBTFUL_LEAD = 0.03


class ToolLookupInput(BaseModel):
    """A request to find tools for, and whether to fill in the best one's arguments."""

    model_config = ConfigDict(extra="forbid")

    query: Annotated[str, Field(max_length=MAX_QUERY_CHARACTERS)]
    tools: list[dict[str, Any]] | None = None
    """Searched in place of the agent's own catalogue."""
    k: Annotated[int, Field(ge=1, strict=True)] | None = None
    fill_arguments: Annotated[bool, Field(strict=True)] = False

    @field_validator("tools", mode="before")
    @classmethod
    def _as_json(cls, tools: object) -> object:
        if not isinstance(tools, list | tuple):
            return tools
        return [tool if isinstance(tool, dict) else as_tool(tool).to_openai() for tool in tools]


class ToolMatch(BaseModel):
    """One tool that a lookup found."""

    name: str
    score: float
    """Orders the tools of one answer. It is not a probability."""


class ToolLookupOutput(BaseModel):
    """The best tools for the request, whether the first one fits, and its arguments."""

    tools: list[ToolMatch]
    """Best first, even when none fits."""
    fits: bool
    confidence: float
    """The probability that the best tool suits the query."""
    arguments: dict[str, Any] | None = None
    missing: list[str] = []
    """Required arguments that the query does not give."""
    rung: Rung
    reranked: bool = False
    notes: list[str] = []
    """What could not be done, and why."""


class ToolLookup(QueryAgent[ToolLookupInput, ToolLookupOutput]):
    """Finds the tools that suit a request.

    Doubtful answers go to the deep model if there is one. Otherwise a capable fast model is asked
    if it is to fill in arguments, or if there is no encoder. `ask_model=True` asks it in any case,
    and False asks no model. A small model is never asked: it calls the nearest tool.
    """

    name = "tool-lookup"
    description = "Finds the right tool, function or API to call, and fills in its arguments."
    query_type = ToolLookupInput

    def __init__(
        self,
        tools: ToolCatalog | Iterable[ToolLike] = (),
        *,
        k: int = 5,
        threshold: float = THRESHOLD,
        rerank: bool = True,
        ask_model: bool | None = None,
        embedder: str = DEFAULT_EMBEDDER,
    ) -> None:
        if k < 1:
            raise InputError(f"k is {k}. Give 1 or more.")
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold is {threshold}. Give a probability, from 0 to 1.")
        self.catalog = tools if isinstance(tools, ToolCatalog) else ToolCatalog(tools)
        self._k = k
        self._threshold = threshold
        self._rerank = rerank
        self._ask_model = ask_model
        self._embedder = embedder

    async def run(self, ctx: Context, input: ToolLookupInput | str, /) -> ToolLookupOutput:
        input = self.parse(input)
        catalog = self.catalog
        if input.tools is not None:
            catalog = await anyio.to_thread.run_sync(_catalog_of, input.tools)
        if not (catalog and input.query.strip()):
            why = "The query is empty." if catalog else "There are no tools to choose from."
            return ToolLookupOutput(tools=[], fits=False, confidence=0, rung="exact", notes=[why])

        snapshot = catalog.snapshot()
        selection = await self._select(ctx, input, snapshot)
        ctx.annotate(rung=selection.rung, tools=len(catalog), fits=selection.fits)
        if input.fill_arguments and not selection.fits:
            selection.notes.append("No tool is known to fit, so no arguments were filled in.")
        elif input.fill_arguments:
            best = next(tool for tool in snapshot.tools if tool.name == selection.tools[0].name)
            selection.arguments = await fill_arguments(ctx, input.query, best, selection.notes)
            if selection.arguments is not None:
                selection.missing = [key for key in best.required if key not in selection.arguments]
        return selection

    async def _select(
        self, ctx: Context, input: ToolLookupInput, catalog: Snapshot
    ) -> ToolLookupOutput:
        query, k = head_and_tail(input.query), input.k or self._k
        named = catalog.named_in(query)
        wordings = [query, without_values(query)]
        search = await catalog.index.search(
            ctx, wordings, max(k, CONTEXT), embedder=self._embedder, pinned=named
        )
        hits = search.hits
        by_words = hits[0].similarity is None
        rung: Rung = "exact" if named or by_words else "encoder"
        confidence = 1.0 if named else probability(*search_evidence(query, hits, catalog))
        is_reranked = self._rerank and search.can_rerank and not named and is_english(query)
        if is_reranked := is_reranked and await can_denoise(ctx, search.notes):
            hits, evidence = await denoised_choice(ctx, wordings, hits, catalog)
            confidence = probability(*evidence)

        scores = [hit.score for hit in hits]
        band = (0.0 if by_words else ASK_MODEL_FROM, max(self._threshold, THRESHOLD))
        in_doubt = not named and _in_doubt(confidence, hits, band)
        tier = tier_to_ask(ctx, self._ask_model, needs_fast=by_words or input.fill_arguments)
        if in_doubt and tier and not (tier == "fast" and await ctx.is_small()):
            answer = await _ask(ctx, tier, query, hits, catalog, search.notes)
            if answer is not None:
                rung, (hits, confidence) = tier, answer
        return ToolLookupOutput(
            tools=[
                ToolMatch(name=catalog.tools[hit.position].name, score=round(score, 4))
                for hit, score in zip(hits[:k], scores, strict=False)
            ],
            fits=confidence >= self._threshold,
            confidence=round(confidence, 4),
            rung=rung,
            reranked=is_reranked,
            notes=search.notes,
        )


async def _ask(
    ctx: Context, tier: Tier, query: str, hits: list[Hit], catalog: Snapshot, notes: list[str]
) -> tuple[list[Hit], float] | None:
    """Asks a model to choose. Returns the reordered hits and the confidence, or None on failure."""
    tools = {hit: catalog.tools[hit.position] for hit in hits}
    options = {tools[hit].name: one_line(tools[hit]) for hit in hits[:OFFERED]}
    if shares := await ask_model(ctx, tier, query, "tool", options, notes):
        return sorted(hits, key=lambda hit: -shares.get(tools[hit].name, 0)), max(shares.values())
    return None


def _in_doubt(confidence: float, hits: list[Hit], band: tuple[float, float]) -> bool:
    is_tied = len(hits) > 1 and hits[0].score - hits[1].score < DOUBTFUL_LEAD
    return confidence > band[0] and (confidence < band[1] or is_tied)


def _catalog_of(tools: list[dict[str, Any]]) -> ToolCatalog:
    """Returns the catalogue of these tools.

    It is cached, since an agent loop offers the same ones at every turn.
    """
    try:
        return _parse_catalog(json.dumps(tools))
    except (TypeError, RecursionError) as error:
        raise InputError(f"The tools are not plain JSON ({error}). Simplify them.") from error


@lru_cache(maxsize=16)
def _parse_catalog(tools: str) -> ToolCatalog:
    return ToolCatalog(json.loads(tools))
