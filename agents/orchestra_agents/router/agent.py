"""The router's cascade: a known example, a small embedder, a larger one, then a model."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated

import anyio.to_thread
from pydantic import BaseModel, ConfigDict, Field

from orchestra_agents.calibration import probability
from orchestra_agents.context import Context, Rung
from orchestra_agents.retrieval.decision import SHORTLIST, ask_model, tier_to_ask
from orchestra_agents.retrieval.query_agent import QueryAgent
from orchestra_agents.retrieval.store import Vectors
from orchestra_agents.retrieval.text import MAX_QUERY_CHARACTERS, head_and_tail
from orchestra_agents.retrieval.vectors import (
    DEFAULT_EMBEDDER,
    embedder_for,
    indexing_lock,
    optional_embedder,
)
from orchestra_agents.router.classifier import Classifier
from orchestra_agents.router.routes import RouteLike, as_routes, texts_of
from orchestra_agents.router.views import SECOND_EMBEDDER, joined, word_vectors
from orchestra_engine.errors import InputError

RERANK_RANGE = (0.1, 0.85)
ASK_MODEL_RANGE = (0.2, 0.6)


class RouterInput(BaseModel):
    """The task to find a route for."""

    model_config = ConfigDict(extra="forbid")

    task: Annotated[str, Field(max_length=MAX_QUERY_CHARACTERS)]


class RouterOutput(BaseModel):
    """The chosen route, how likely it is to be right, and the other candidates."""

    route: str | None
    """The best candidate; when the router abstains, its fallback or None."""
    confidence: float
    """The probability that the best candidate is right."""
    abstained: bool
    candidates: list[str]
    """The likeliest routes, best first."""
    rung: Rung
    reranked: bool = False
    notes: list[str] = []


class Router(QueryAgent[RouterInput, RouterOutput]):
    """Picks the route that suits a task, or abstains when its confidence is below `threshold`.

    Doubtful answers go to the deep model if there is one, and to the fast model if there is no
    encoder. `ask_model=True` sends them to the fast model in any case, and False to no model.
    """

    name = "router"
    description = "Decides which agent or team should handle a task."
    query_type = RouterInput

    def __init__(
        self,
        routes: Iterable[RouteLike],
        *,
        threshold: float = 0.42,
        fallback: str | None = None,
        rerank: bool = True,
        ask_model: bool | None = None,
        embedder: str = DEFAULT_EMBEDDER,
    ) -> None:
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold is {threshold}. Give a probability, from 0 to 1.")
        if not isinstance(fallback, str | None):
            raise InputError(f"fallback is {fallback!r:.60}. Give a name.")
        self._routes = as_routes(routes)
        self._threshold = threshold
        self._fallback = fallback
        self._rerank = rerank
        self._ask_model = ask_model
        self._embedder = embedder
        texts = [texts_of(route) for route in self._routes]
        self._texts = [text for own in texts for text in own]
        self._counts = [len(own) for own in texts]
        self._classifiers: dict[tuple[str, str], Classifier] = {}
        self._known: dict[str, set[str]] = {}
        for route in self._routes:
            for text in (route.name, *route.examples):
                self._known.setdefault(_plain(text), set()).add(route.name)

    async def run(self, ctx: Context, input: RouterInput | str, /) -> RouterOutput:
        input = self.parse(input)
        if not (plain := _plain(input.task)):
            output = self._answer([], 0.0, "exact", notes=["The task is empty."])
        elif len(known := self._known.get(plain, ())) == 1:
            output = self._answer(list(known), 1.0, "exact", notes=[])
        else:
            output = await self._classify(ctx, head_and_tail(input.task))
        ctx.annotate(rung=output.rung, confidence=output.confidence, abstained=output.abstained)
        return output

    async def _classify(self, ctx: Context, task: str) -> RouterOutput:
        first, notes = await embedder_for(ctx, self._embedder, task)
        reranked = False
        if first is None:
            order, confidence = await self._rank(
                ctx,
                ("route, words", ""),
                word_vectors([task])[0],
                lambda: anyio.to_thread.run_sync(word_vectors, self._texts),
            )
        else:
            vector = await first.query(task)
            order, confidence = await self._rank(
                ctx, ("route", first.name), vector, lambda: first.passages(self._texts)
            )
            low, high = RERANK_RANGE
            looks_again = (
                self._rerank and first.name == DEFAULT_EMBEDDER and low < confidence < high
            )
            if looks_again and (second := await optional_embedder(ctx, SECOND_EMBEDDER, notes)):

                async def both() -> Vectors:
                    return joined(*[await each.passages(self._texts) for each in (first, second)])

                vector = joined(vector, await second.query(task))
                view = ("route, second look", second.name)
                order, confidence = await self._rank(ctx, view, vector, both)
                reranked = True

        shortlist = [self._routes[index] for index in order[:SHORTLIST]]
        names = [route.name for route in shortlist]
        rung: Rung = "encoder" if first else "exact"
        low, high = ASK_MODEL_RANGE
        in_doubt = confidence < high and (confidence > low or first is None)
        if in_doubt and (tier := tier_to_ask(ctx, self._ask_model, needs_fast=first is None)):
            options = {
                route.name: route.description or "; ".join(route.examples[:2])
                for route in shortlist
            }
            if probabilities := await ask_model(ctx, tier, task, "agent", options, notes):
                names.sort(key=lambda name: -probabilities[name])
                rung, confidence = tier, probabilities[names[0]]
        return self._answer(names, confidence, rung, reranked=reranked, notes=notes)

    async def _rank(
        self,
        ctx: Context,
        view: tuple[str, str],
        vector: Vectors,
        examples: Callable[[], Awaitable[Vectors]],
    ) -> tuple[list[int], float]:
        """Returns the routes' indices, best first, and the confidence in the best.

        `view` is the name of the calibration and the name of the embedder.
        """
        if view not in self._classifiers:
            async with await indexing_lock(ctx, self):
                if view not in self._classifiers:
                    self._classifiers[view] = await anyio.to_thread.run_sync(
                        Classifier, await examples(), self._counts
                    )
        order, evidence = self._classifiers[view].rank(vector)
        return order, probability(view[0], evidence)

    def _answer(
        self,
        names: list[str],
        confidence: float,
        rung: Rung,
        *,
        reranked: bool = False,
        notes: list[str],
    ) -> RouterOutput:
        abstained = not names or confidence < self._threshold
        return RouterOutput(
            route=self._fallback if abstained else names[0],
            confidence=round(confidence, 4),
            abstained=abstained,
            candidates=names,
            rung=rung,
            reranked=reranked,
            notes=notes,
        )


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).strip(".!? ")
