"""The decoder's layers and their KV cache. A pass over them is one native call."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.adapter import Adapter
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.native.adapters import pack_adapter
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.passes import PAGE, Floats, Segment

MAX_FORKS = 8
"""The most forks in a pass. Each gets its own page, after those that the scheduler hands out."""


class NativeDecoder:
    """A decoder that runs on the int8 kernels.

    `balance` is [layers, 2, hidden]: the factors on the input columns of the packed qkv and MLP
    matrices. `sinks` holds the channels of each layer's MLP that stay in floats (see `sinks.py`),
    and their columns of `down`.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        kernels: Kernels,
        layers: NDArray[np.int8],
        balance: Floats,
        sinks: tuple[NDArray[np.int32], Floats],
        page_count: int,
    ) -> None:
        a = checkpoint.architecture
        self._kernels, self._embedding = kernels, checkpoint.embedding()
        self._balance, self._page_count = balance, page_count
        self._packed: WeakKeyDictionary[Adapter, NDArray[np.int8]] = WeakKeyDictionary()
        gains = np.stack([np.concatenate(checkpoint.gains(index)) for index in range(a.layers)])
        gains[:, : 2 * a.hidden] /= balance.reshape(a.layers, -1)
        has_rope = [[index not in a.no_rope_layers] for index in range(a.layers)]
        gains = np.concatenate([gains, has_rope], axis=1, dtype=np.float32)
        keys, values = (
            _lazy_zeros(a.layers, a.kv_heads, page_count + MAX_FORKS, a.head_dim) for _ in "kv"
        )
        switches = (a.inner, a.heads, checkpoint.qk_norm, a.eps)
        self._arguments = (*switches, layers, gains, a.rope_table(), keys, values, *sinks)

    def forward(self, segments: Sequence[Segment], taps: Sequence[int]) -> Floats:
        """Runs the layers, and returns the hidden states of the reads, [reads, taps, hidden].

        Each segment's reads are followed by those of its forks.
        """
        tokens: list[int] = []
        rows: list[int] = []  # a Row of csrc/decoder.h for each token
        pages: list[int] = []
        reads: list[int] = []
        adapters = list({segment.adapter: None for segment in segments if segment.adapter})
        spare_pages = iter(range(self._page_count, self._page_count + MAX_FORKS))
        for whole in segments:
            if max(whole.pages, default=0) >= self._page_count:
                raise ValueError("a page is out of range")
            adapter = adapters.index(whole.adapter) if whole.adapter else -1
            for segment in (whole, *whole.forks):
                table, forked = whole.pages, -1
                if segment is not whole:
                    *table, forked = table[: segment.start // PAGE + 1]
                    table.append(next(spare_pages))
                reads += [len(tokens) + read for read in segment.reads]
                tokens += segment.tokens
                for position, visible in enumerate(segment.visible_counts(), segment.start):
                    rows += (position, visible, len(pages), adapter, forked)
                pages += table
        states = np.empty((len(reads), len(taps), self._embedding.shape[1]), np.float32)
        self._kernels.forward(
            self._arguments,
            np.array(rows, np.int32).reshape(-1, 5),
            np.array(pages, np.int32),
            np.array(reads, np.int32),
            np.array(taps, np.int32),
            self._embedding.take(tokens, axis=0).astype(np.float32),
            states,
            adapters=list(map(self._pack, adapters)),
        )
        return states

    def _pack(self, adapter: Adapter) -> NDArray[np.int8]:
        if adapter not in self._packed:
            self._packed[adapter] = pack_adapter(adapter, self._kernels, self._balance)
        return self._packed[adapter]


def _lazy_zeros(layers: int, kv_heads: int, pages: int, head_dim: int) -> NDArray[np.float16]:
    """Allocates zeros that take memory only once they are written, by avoiding huge pages."""
    shape = (layers, kv_heads, pages, PAGE * head_dim)
    memory = mmap.mmap(-1, 2 * int(np.prod(shape)), mmap.MAP_PRIVATE)
    return np.frombuffer(memory, np.float16).reshape(shape)
