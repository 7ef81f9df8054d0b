"""Embeds each stored text once, however many calls, indexes and processes ask for it."""

from __future__ import annotations

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
import numpy as np

from orchestra_agents.context import Context
from orchestra_agents.retrieval.store import Vectors, VectorStore
from orchestra_agents.text.words import is_mostly_latin
from orchestra_engine.errors import ModelLoadError
from orchestra_engine.progress import track
from orchestra_engine.protocols import EmbeddingModel
from orchestra_engine.settings import read_settings

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RETRY_SECONDS = 600
CHUNK = 128
"""How many texts are embedded between writes, so that interrupted indexing keeps its work."""


class Embedder:
    def __init__(self, encoder: EmbeddingModel, store: VectorStore) -> None:
        self.name = encoder.name
        self._encoder = encoder
        self._store = store
        self._identity = encoder.name
        if (folder := Path(encoder.name).expanduser()).is_dir():  # it may be trained again
            stamps = sorted(file.stat().st_mtime_ns for file in folder.glob("*.safetensors"))
            self._identity = f"{folder.resolve()} {stamps}"

    async def query(self, *wordings: str) -> Vectors:
        """Returns the mean vector of a query's wordings. Queries are never cached."""
        vectors = await self._encoder.embed(list(dict.fromkeys(wordings)), role="query")
        mean: Vectors = vectors.mean(axis=0)
        return mean

    async def passages(self, texts: Sequence[str]) -> Vectors:
        known = await anyio.to_thread.run_sync(self._store.read, self._identity, texts)
        new = sorted(set(texts) - known.keys(), key=len)
        for start in track(range(0, len(new), CHUNK), f"Indexing {len(new):,} texts"):
            chunk = new[start : start + CHUNK]
            vectors = await self._encoder.embed(chunk)
            await anyio.to_thread.run_sync(self._store.write, self._identity, chunk, vectors)
            known.update(zip(chunk, vectors, strict=True))
        return np.array([known[text] for text in texts], dtype=np.float32)


async def find_embedder(ctx: Context, name: str) -> Embedder | None:
    encoder = await ctx.encoder(name)
    if encoder is None:
        return None
    return await ctx.shared(
        ("embedder", name), lambda: Embedder(encoder, VectorStore(read_settings().cache_dir))
    )


async def will_load(
    ctx: Context, name: str, trial: Callable[[], Awaitable[object]], notes: list[str]
) -> bool:
    """Tries to load an optional encoder.

    A failure is added to `notes`, and is remembered for a while.
    """
    faults: dict[str, tuple[str, float]] = await ctx.shared("encoders' faults", dict)
    if name not in faults or faults[name][1] < time.monotonic():
        try:
            await trial()
            faults[name] = "", math.inf
        except ModelLoadError as error:
            fault = f"{name} was not used. {error}"
            faults[name] = fault, time.monotonic() + RETRY_SECONDS
    if fault := faults[name][0]:
        notes.append(fault)
    return not fault


async def optional_embedder(ctx: Context, name: str, notes: list[str]) -> Embedder | None:
    embedder = await find_embedder(ctx, name)
    if embedder and await will_load(ctx, f"The encoder {name}", partial(embedder.query, ""), notes):
        return embedder
    return None


async def embedder_for(ctx: Context, name: str, query: str) -> tuple[Embedder | None, list[str]]:
    """Returns an embedder that suits the query, or None, with notes on any fallback.

    An embedder that the user named must load. If a default one does not, as when offline, the
    search falls back to matching words.
    """
    notes: list[str] = []
    if name != DEFAULT_EMBEDDER:
        embedder = await find_embedder(ctx, name)
    elif is_mostly_latin(query):
        embedder = await optional_embedder(ctx, name, notes)
    elif embedder := await optional_embedder(ctx, MULTILINGUAL_EMBEDDER, notes):
        notes.append("A multilingual embedder read this; confidence is fitted to English.")
    if embedder:
        return embedder, notes
    return None, [f"Only words were matched. {notes[0] if notes else 'Encoders are off.'}"]


async def indexing_lock(ctx: Context, index: object) -> anyio.Lock:
    """Returns the lock to hold while building an index, so that concurrent calls build it once.

    The lock lives in the context, because an index may outlive an event loop. Indexes share a few
    locks, so that many short-lived ones do not crowd out what else the context keeps.
    """
    return await ctx.shared(("indexing", id(index) // 16 % 31), anyio.Lock)
