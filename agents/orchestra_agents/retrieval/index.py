"""The hybrid index: cosine similarity plus BM25, with a larger embedder to rerank the top hits."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import anyio.to_thread
import bm25s
import numpy as np

from orchestra_agents.context import Context
from orchestra_agents.retrieval.store import Vectors
from orchestra_agents.retrieval.vectors import (
    DEFAULT_EMBEDDER,
    Embedder,
    embedder_for,
    indexing_lock,
    optional_embedder,
)
from orchestra_agents.text.words import terms

BM25_WEIGHT = 0.012
RERANKER = "ibm-granite/granite-embedding-english-r2"
RERANK_DEPTH = 24
RERANKER_SCALE = 3.3
"""The reranker's cosines are closer together than the default embedder's by this factor."""

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # importing it turns its debug lines on


@dataclass(frozen=True)
class Entry:
    text: str
    """The text that is embedded."""
    details: str = ""
    """Further text that only BM25 matches."""
    heading: str = ""
    """A shorter wording, if there is one. It is embedded too, and is what the reranker reads."""

    @cached_property
    def terms(self) -> list[str]:
        return terms(f"{self.text} {self.details}")


@dataclass(frozen=True)
class Hit:
    position: int
    score: float
    similarity: float | None
    """The cosine similarity to the query, or None if no embedder was used."""


@dataclass(frozen=True)
class Search:
    hits: list[Hit]
    """Best first."""
    notes: list[str]
    can_rerank: bool


class HybridIndex:
    """An index of a fixed list of entries, which is built on the first search.

    To update one, make another: entries keep their terms and the store keeps their vectors, so
    only what changed is embedded.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._bm25: bm25s.BM25 | None = None
        self._vectors: dict[str, Vectors] = {}

    async def search(
        self,
        ctx: Context,
        wordings: Sequence[str],
        k: int,
        *,
        embedder: str = DEFAULT_EMBEDDER,
        pinned: Sequence[int] = (),
    ) -> Search:
        """Returns at least the best `k` entries. Those at the `pinned` positions come first."""
        model, notes = await embedder_for(ctx, embedder, wordings[0])
        bm25 = await self._prepare(ctx, model)
        scores = np.zeros(len(self.entries), np.float32)
        for wording in wordings:
            if query_terms := list(dict.fromkeys(terms(wording))):
                scores += BM25_WEIGHT / len(wordings) * bm25.get_scores(query_terms)
        similarity = None
        if model is not None:
            similarity = self._vectors[model.name] @ await model.query(*wordings)
            scores += similarity
        if pinned:
            scores[list(pinned)] += np.ptp(scores) + 1
        best = np.argsort(-scores, kind="stable")[: max(k, RERANK_DEPTH)].tolist()
        hits = [
            Hit(at, float(scores[at]), None if similarity is None else float(similarity[at]))
            for at in best
        ]
        return Search(hits, notes, model is not None and model.name == DEFAULT_EMBEDDER)

    async def rerank(self, ctx: Context, wordings: Sequence[str], search: Search) -> list[Hit]:
        """Reorders the top hits with the reranker. Without one, returns the hits unchanged."""
        reranker = None
        if search.can_rerank and len(search.hits) > 1:
            reranker = await optional_embedder(ctx, RERANKER, search.notes)
        if reranker is None:
            return search.hits
        top, rest = search.hits[:RERANK_DEPTH], search.hits[RERANK_DEPTH:]
        entries = [self.entries[hit.position] for hit in top]
        vectors = await reranker.passages([entry.heading or entry.text for entry in entries])
        second = vectors @ await reranker.query(*wordings)
        # The two encoders' scores are centred on their own means, and then averaged.
        change = RERANKER_SCALE * second - np.array([hit.similarity for hit in top])
        hits = [
            replace(hit, score=hit.score + float(gain) / 2)
            for hit, gain in zip(top, change - change.mean(), strict=True)
        ]
        hits.sort(key=lambda hit: -hit.score)
        return hits + [replace(hit, score=min(hit.score, hits[-1].score)) for hit in rest]

    async def _prepare(self, ctx: Context, embedder: Embedder | None) -> bm25s.BM25:
        if self._bm25 is None or (embedder and embedder.name not in self._vectors):
            async with await indexing_lock(ctx, self):
                if self._bm25 is None:
                    self._bm25 = await anyio.to_thread.run_sync(self._index_terms)
                if embedder and embedder.name not in self._vectors:
                    texts = [entry.text for entry in self.entries]
                    texts += [entry.heading or entry.text for entry in self.entries]
                    whole, short = np.split(await embedder.passages(texts), 2)
                    self._vectors[embedder.name] = (whole + short) / 2
        return self._bm25

    def _index_terms(self) -> bm25s.BM25:
        bm25 = bm25s.BM25()
        bm25.index([entry.terms or ["_"] for entry in self.entries], show_progress=False)
        return bm25
