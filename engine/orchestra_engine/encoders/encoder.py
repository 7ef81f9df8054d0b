"""The `Encoder` protocol on a local network."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import anyio.to_thread
import numpy as np
from numpy.typing import NDArray

from orchestra_engine.encoders.batching import Batcher
from orchestra_engine.encoders.graphs import Purpose
from orchestra_engine.errors import UnsupportedError

if TYPE_CHECKING:
    from tokenizers import Encoding

    from orchestra_engine.encoders.network import Network

BATCH_TOKENS = 512
WINDOW = 512
"""Texts that are tokenized and sorted by length together."""
INLINE_CHARACTERS = 2000
"""Below this, tokenizing is quicker than handing it to a thread."""
_PURPOSES = {
    "embed": ("embed a text", "an embedding model"),
    "score": ("score a pair", "a cross-encoder"),
}


class LocalEncoder:
    def __init__(self, name: str) -> None:
        self.name = name
        self._loading = threading.Lock()
        self._loaded: tuple[Network, Batcher[Encoding, NDArray[np.float32]]] | None = None

    async def load(self) -> None:
        await self._ready()

    async def embed(
        self, texts: Sequence[str], *, role: Literal["query", "passage"] = "passage"
    ) -> NDArray[np.float32]:
        network = await self._network("embed")
        # Only a vector shows the width, which even an empty result has.
        rows = await self._encode([(network.prefixes[role] + text,) for text in texts or [""]])
        return np.array(rows, dtype=np.float32)[: len(texts)]

    async def score(self, pairs: Sequence[tuple[str, str]]) -> list[dict[str, float]]:
        network = await self._network("score")
        rows = await self._encode(pairs)
        return [dict(zip(network.labels, row.tolist(), strict=True)) for row in rows]

    async def _network(self, purpose: Purpose) -> Network:
        network, _ = await self._ready()
        if network.purpose != purpose:
            task, kind = _PURPOSES[purpose]
            raise UnsupportedError(
                f"{self.name} is {_PURPOSES[network.purpose][1]} and cannot {task}. Choose {kind}."
            )
        return network

    async def _encode(self, inputs: Sequence[tuple[str, ...]]) -> list[NDArray[np.float32]]:
        network, batcher = await self._ready()
        rows: list[NDArray[np.float32]] = []
        for start in range(0, len(inputs), WINDOW):
            window = inputs[start : start + WINDOW]
            if sum(len(text) for texts in window for text in texts) < INLINE_CHARACTERS:
                encodings = network.tokenize(window)
            else:
                encodings = await anyio.to_thread.run_sync(network.tokenize, window)
            rows += await batcher.submit(encodings)
        return rows

    async def _ready(self) -> tuple[Network, Batcher[Encoding, NDArray[np.float32]]]:
        return self._loaded or await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)

    def _load(self) -> tuple[Network, Batcher[Encoding, NDArray[np.float32]]]:
        with self._loading:
            if self._loaded is None:
                from orchestra_engine.encoders.network import Network

                network = Network(self.name)
                self._loaded = network, Batcher(network.run, len, BATCH_TOKENS)
            return self._loaded
