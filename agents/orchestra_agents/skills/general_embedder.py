"""Wraps the general skill that embeds requests, tools and lines as an ordinary embedder."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from orchestra_agents.context import Context
from orchestra_agents.retrieval.store import VectorStore
from orchestra_agents.retrieval.vectors import Embedder
from orchestra_agents.skills.general import load_general
from orchestra_engine.request import Request
from orchestra_engine.settings import read_settings

MAX_CHARACTERS = 1000


class SkillEncoder:
    def __init__(self, ctx: Context, name: str = "matching skill") -> None:
        self._ctx, self.name = ctx, name

    async def embed(
        self, texts: Sequence[str], *, role: Literal["query", "passage"] = "passage"
    ) -> NDArray[np.float32]:
        requests = (
            Request(prompt=t[:MAX_CHARACTERS], form=load_general("matching"), max_tokens=1)
            for t in texts
        )
        completions = await self._ctx.gather(*map(self._ctx.complete, requests))
        return np.array([each.embedding for each in completions], np.float32)


@cache
def _name() -> str:
    """Returns the name that vectors are cached under, which changes with the weights."""
    return f"matching skill {hashlib.sha256(load_general('matching').weights).hexdigest()[:16]}"


async def tool_embedder(ctx: Context) -> Embedder:
    name, store = await ctx.shared(
        "matching skill", lambda: (_name(), VectorStore(read_settings().cache_dir))
    )
    return Embedder(SkillEncoder(ctx, name), store)
