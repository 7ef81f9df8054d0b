"""The cascade: an exact name, hybrid retrieval, reranking, then a model if there is doubt."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

import anyio.to_thread
from pydantic import BaseModel, ConfigDict, Field, field_validator

from orchestra_agents.context import Context, Rung
from orchestra_agents.retrieval.decision import SHORTLIST, ask_model, probability, tier_to_ask
from orchestra_agents.retrieval.query_agent import QueryAgent
from orchestra_agents.retrieval.text import MAX_QUERY_CHARACTERS, gist
from orchestra_agents.retrieval.vectors import DEFAULT_EMBEDDER
from orchestra_agents.tool_lookup.arguments import fill_arguments
from orchestra_agents.tool_lookup.catalog import Snapshot, ToolCatalog
from orchestra_agents.tool_lookup.fit import CONTEXT, fit_features
from orchestra_agents.tool_lookup.tool import ToolLike, as_tool
from orchestra_engine.errors import InputError

DOUBTFUL_FIT = (0.2, 0.7)
DOUBTFUL_LEAD = 0.03


class ToolQuery(BaseModel):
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
    name: str
    score: float
    """Orders the tools of one answer. It is not a probability."""


class ToolSelection(BaseModel):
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


class ToolLookup(QueryAgent[ToolQuery, ToolSelection]):
    """Finds the tools that suit a request.

    Doubtful answers go to the deep model if there is one, and to the fast model if there is no
    encoder. `ask_model=True` sends them to the fast model in any case, and False to no model.
    """

    name = "tool-lookup"
    description = "Finds the right tool, function or API to call, and fills in its arguments."
    query_type = ToolQuery

    def __init__(
        self,
        tools: ToolCatalog | Iterable[ToolLike] = (),
        *,
        k: int = 5,
        threshold: float = 0.5,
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

    async def run(self, ctx: Context, input: ToolQuery | str, /) -> ToolSelection:
        input = self.parse(input)
        catalog = self.catalog
        if input.tools is not None:
            catalog = await anyio.to_thread.run_sync(_catalog_of, input.tools)
        if not (catalog and input.query.strip()):
            why = "The query is empty." if catalog else "There are no tools to choose from."
            return ToolSelection(tools=[], fits=False, confidence=0, rung="exact", notes=[why])

        snapshot = catalog.snapshot()
        selection = await self._select(ctx, gist(input.query), snapshot, input.k or self._k)
        ctx.annotate(rung=selection.rung, tools=len(catalog), fits=selection.fits)
        if input.fill_arguments:
            best = next(tool for tool in snapshot.tools if tool.name == selection.tools[0].name)
            selection.arguments = await fill_arguments(ctx, input.query, best, selection.notes)
            if selection.arguments is not None:
                selection.missing = [key for key in best.required if key not in selection.arguments]
        return selection

    async def _select(self, ctx: Context, query: str, catalog: Snapshot, k: int) -> ToolSelection:
        named = catalog.named_in(query)
        search = await catalog.index.search(
            ctx, query, max(k, CONTEXT), embedder=self._embedder, rerank=self._rerank, pinned=named
        )
        tools = [catalog.tools[hit.position] for hit in search.hits]
        scores = [hit.score for hit in search.hits]
        by_words = search.hits[0].similarity is None
        rung: Rung = "exact" if named or by_words else "encoder"
        confidence = 1.0 if named else probability(*fit_features(query, search.hits, catalog))

        low, high = DOUBTFUL_FIT
        is_tied = len(scores) > 1 and scores[0] - scores[1] < DOUBTFUL_LEAD
        in_doubt = not named and (by_words or confidence > low) and (confidence < high or is_tied)
        if in_doubt and (tier := tier_to_ask(ctx, self._ask_model, by_words=by_words)):
            options = {tool.name: tool.description for tool in tools[:SHORTLIST]}
            if chances := await ask_model(ctx, tier, query, "tool", options, search.notes):
                tools.sort(key=lambda tool: -chances.get(tool.name, 0))
                rung, confidence = tier, sum(chances.values())
        return ToolSelection(
            tools=[
                ToolMatch(name=tool.name, score=round(score, 4))
                for tool, score in zip(tools[:k], scores, strict=False)
            ],
            fits=confidence >= self._threshold,
            confidence=round(confidence, 4),
            rung=rung,
            reranked=search.reranked,
            notes=search.notes,
        )


def _catalog_of(tools: list[dict[str, Any]]) -> ToolCatalog:
    """An agent loop offers the same tools at every turn, so their index is kept."""
    try:
        return _parse_catalog(json.dumps(tools))
    except (TypeError, RecursionError) as error:
        raise InputError(f"The tools are not plain JSON ({error}). Simplify them.") from error


@lru_cache(maxsize=16)
def _parse_catalog(tools: str) -> ToolCatalog:
    return ToolCatalog(json.loads(tools))
