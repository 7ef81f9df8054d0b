"""The hybrid index: cosine similarity plus BM25, reranked where the top is close."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import anyio.to_thread
import bm25s
import numpy as np

from orchestra_agents.context import Context
from orchestra_agents.retrieval.store import Vectors
from orchestra_agents.retrieval.text import terms
from orchestra_agents.retrieval.vectors import (
    DEFAULT_EMBEDDER,
    Embedder,
    embedder_for,
    indexing_turn,
    optional_embedder,
)

BM25_WEIGHT = 0.02
RERANKER = "ibm-granite/granite-embedding-english-r2"
RERANK_DEPTH = 10
RERANK_GAP = 0.1
RERANKER_SCALE = 3.3
"""The reranker's cosines lie this much closer together than the default embedder's."""

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # importing it turns its debug lines on


@dataclass(frozen=True)
class Entry:
    text: str
    """What is embedded."""
    details: str = ""
    """Matched only by its words."""

    @cached_property
    def terms(self) -> list[str]:
        return terms(f"{self.text} {self.details}")


@dataclass(frozen=True)
class Hit:
    position: int
    score: float
    similarity: float | None
    """None where no embedder read the query."""


@dataclass(frozen=True)
class Search:
    hits: list[Hit]
    """Best first."""
    reranked: bool
    notes: list[str]


class HybridIndex:
    """Fixed entries, indexed on first search.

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
        query: str,
        k: int,
        *,
        embedder: str = DEFAULT_EMBEDDER,
        rerank: bool = True,
        pinned: Sequence[int] = (),
    ) -> Search:
        """The best `k` entries. Those at the `pinned` positions come first."""
        model, notes = await embedder_for(ctx, embedder, query)
        bm25 = await self._prepare(ctx, model)
        scores = np.zeros(len(self.entries), np.float32)
        if query_terms := list(dict.fromkeys(terms(query))):
            scores += BM25_WEIGHT * bm25.get_scores(query_terms)
        similarity = None
        if model is not None:
            similarity = self._vectors[model.name] @ await model.query(query)
            scores += similarity
        if pinned:
            scores[list(pinned)] += np.ptp(scores) + 1
        best = np.argsort(-scores, kind="stable")[: max(k, RERANK_DEPTH)]
        scores = scores[best]

        is_close = len(best) > 1 and bool(scores[0] - scores[1] < RERANK_GAP)
        reranked = False
        if (
            rerank
            and is_close
            and similarity is not None
            and model
            and model.name == DEFAULT_EMBEDDER
        ):
            top = best[:RERANK_DEPTH]
            if reranker := await optional_embedder(ctx, RERANKER, notes):
                vectors = await reranker.passages([self.entries[index].text for index in top])
                # The two encoders' opinions are averaged, each about its own mean.
                change = RERANKER_SCALE * (vectors @ await reranker.query(query)) - similarity[top]
                revised = scores[: len(top)] + (change - change.mean()) / 2
                order = np.argsort(-revised, kind="stable")
                best[: len(top)], scores[: len(top)] = top[order], revised[order]
                scores = np.minimum.accumulate(scores)
                reranked = True
        hits = [
            Hit(index, score, None if similarity is None else float(similarity[index]))
            for index, score in zip(best[:k].tolist(), scores[:k].tolist(), strict=True)
        ]
        return Search(hits, reranked, notes)

    async def _prepare(self, ctx: Context, embedder: Embedder | None) -> bm25s.BM25:
        if self._bm25 is None or (embedder and embedder.name not in self._vectors):
            async with await indexing_turn(ctx, self):
                if self._bm25 is None:
                    self._bm25 = await anyio.to_thread.run_sync(self._index_terms)
                if embedder and embedder.name not in self._vectors:
                    texts = [entry.text for entry in self.entries]
                    self._vectors[embedder.name] = await embedder.passages(texts)
        return self._bm25

    def _index_terms(self) -> bm25s.BM25:
        bm25 = bm25s.BM25()
        bm25.index([entry.terms or ["_"] for entry in self.entries], show_progress=False)
        return bm25
