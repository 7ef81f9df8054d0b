"""The decoder's layers and their KV cache. A pass over them is one native call."""

from __future__ import annotations

import mmap
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.passes import PAGE, Floats, Segment


class NativeDecoder:
    """`balance` is [layers, 2, hidden]: what the packed qkv and MLP inputs were multiplied by."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        kernels: Kernels,
        layers: NDArray[np.int8],
        balance: Floats,
        page_count: int,
    ) -> None:
        a = checkpoint.architecture
        self._kernels, self._embedding = kernels, checkpoint.embedding()
        gains = np.stack([np.concatenate(checkpoint.gains(index)) for index in range(a.layers)])
        gains[:, : 2 * a.hidden] /= balance.reshape(a.layers, -1)
        keys, values = (_untouched(a.layers, a.kv_heads, page_count, a.head_dim) for _ in "kv")
        switches = (a.inner, a.heads, checkpoint.qk_norm, a.eps)
        self._arguments = (*switches, layers, gains, a.rope_table(), keys, values)

    def forward(self, segments: Sequence[Segment], taps: Sequence[int]) -> Floats:
        """The states of the rows that are read: [reads, taps, hidden]."""
        tokens: list[int] = []
        rows: list[int] = []  # position, visible and page table's start, for each token
        pages: list[int] = []
        reads: list[int] = []
        for segment in segments:
            reads += [len(tokens) + read for read in segment.reads]
            tokens += segment.tokens
            for position, visible in enumerate(segment.visible_counts(), segment.start):
                rows += (position, visible, len(pages))
            pages += segment.pages
        states = np.empty((len(reads), len(taps), self._embedding.shape[1]), np.float32)
        self._kernels.forward(
            self._arguments,
            np.array(rows, np.int32).reshape(-1, 3),
            np.array(pages, np.int32),
            np.array(reads, np.int32),
            np.array(taps, np.int32),
            self._embedding.take(tokens, axis=0).astype(np.float32),
            states,
        )
        return states


def _untouched(layers: int, kv_heads: int, pages: int, head_dim: int) -> NDArray[np.float16]:
    """Zeros that take memory only as they are written, and so not as huge pages."""
    shape = (layers, kv_heads, pages, PAGE * head_dim)
    memory = mmap.mmap(-1, 2 * int(np.prod(shape)), mmap.MAP_PRIVATE)
    return np.frombuffer(memory, np.float16).reshape(shape)
