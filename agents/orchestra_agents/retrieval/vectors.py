"""Embeds each stored text once, however many calls, indexes and processes ask for it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import anyio
import anyio.to_thread
import numpy as np

from orchestra_agents.context import Context
from orchestra_agents.retrieval.store import Vectors, VectorStore
from orchestra_agents.retrieval.text import is_mostly_latin
from orchestra_engine.errors import ModelLoadError
from orchestra_engine.progress import track
from orchestra_engine.protocols import Encoder
from orchestra_engine.settings import read_settings

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CHUNK = 128
"""Texts embedded between writes, so that an interrupted indexing keeps its work."""


class Embedder:
    def __init__(self, encoder: Encoder, store: VectorStore) -> None:
        self.name = encoder.name
        self._encoder = encoder
        self._store = store
        self._identity = encoder.name
        if (folder := Path(encoder.name).expanduser()).is_dir():  # it may be trained again
            stamps = sorted(file.stat().st_mtime_ns for file in folder.glob("*.safetensors"))
            self._identity = f"{folder.resolve()} {stamps}"

    async def query(self, text: str) -> Vectors:
        """Never stored."""
        vector: Vectors = (await self._encoder.embed([text], role="query"))[0]
        return vector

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


async def optional_embedder(ctx: Context, name: str, notes: list[str]) -> Embedder | None:
    """One that an answer can do without. If it will not load, `notes` says so from then on."""
    faults: dict[str, str | None] = await ctx.shared("embedders' faults", dict)
    embedder = await find_embedder(ctx, name)
    if embedder and name not in faults:
        try:
            await embedder.query("")
            faults[name] = None
        except ModelLoadError as error:
            faults[name] = f"The encoder {name} was not used. {error}"
    if fault := faults.get(name):
        notes.append(fault)
        return None
    return embedder


async def embedder_for(ctx: Context, name: str, query: str) -> tuple[Embedder | None, list[str]]:
    """The embedder that can read a query, or else a note that says why there is none."""
    notes: list[str] = []
    if name == DEFAULT_EMBEDDER and not is_mostly_latin(query):
        if embedder := await optional_embedder(ctx, MULTILINGUAL_EMBEDDER, notes):
            return embedder, ["A multilingual embedder read this; confidence is fitted to English."]
    elif embedder := await find_embedder(ctx, name):
        return embedder, []
    why = notes or ["Encoders are off, or need `pip install 'orchestra-dllm[local]'`."]
    return None, [f"Only words were matched. {why[0]}"]


async def indexing_turn(ctx: Context, index: object) -> anyio.Lock:
    """Held while an index is built, so that a burst of first calls builds it once.

    The lock lives in the context, because an index may outlive an event loop. Indexes share a few
    locks, so that many short-lived ones do not crowd out what else the context keeps.
    """
    return await ctx.shared(("indexing", id(index) // 16 % 31), anyio.Lock)
