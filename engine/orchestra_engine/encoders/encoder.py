"""The `Encoder` protocol on a local network."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import anyio.to_thread
import numpy as np
from numpy.typing import NDArray

from orchestra_engine.encoders.batching import Batcher
from orchestra_engine.errors import ModelLoadError, UnsupportedError

if TYPE_CHECKING:
    from tokenizers import Encoding

    from orchestra_engine.encoders.network import Network

WINDOW = 512
"""Texts that are tokenized and sorted by length together."""
INLINE_CHARACTERS = 2000
"""Below this, tokenizing is quicker than handing it to a thread."""


class LocalEncoder:
    def __init__(self, name: str) -> None:
        self.name = name
        self._loading = threading.Lock()
        self._loaded: tuple[Network, Batcher[Encoding, NDArray[np.float32]]] | None = None

    async def embed(
        self, texts: Sequence[str], *, role: Literal["query", "passage"] = "passage"
    ) -> NDArray[np.float32]:
        network, _ = await self._ready()
        if network.labels:
            raise UnsupportedError(
                f"{self.name} scores pairs and cannot embed a text. Choose an embedding model."
            )
        rows = await self._encode([(network.prefixes[role] + text,) for text in texts])
        return np.array(rows, dtype=np.float32).reshape(len(texts), network.width)

    async def score(self, pairs: Sequence[tuple[str, str]]) -> list[dict[str, float]]:
        network, _ = await self._ready()
        if not network.labels:
            raise UnsupportedError(
                f"{self.name} embeds texts and cannot score a pair. Choose a cross-encoder."
            )
        rows = await self._encode(pairs)
        return [dict(zip(network.labels, row.tolist(), strict=True)) for row in rows]

    async def _encode(self, inputs: Sequence[tuple[str, ...]]) -> list[NDArray[np.float32]]:
        network, batcher = await self._ready()
        rows = []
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
                try:
                    from orchestra_engine.encoders.network import Network
                except ModuleNotFoundError as error:
                    raise ModelLoadError(
                        f"The encoder {self.name} needs {error.name}. "
                        "Install it with `pip install 'orchestra-dllm[local]'`."
                    ) from error
                network = Network(self.name)
                self._loaded = network, Batcher(network.run, len, network.batch_tokens)
            return self._loaded
