"""A whole pass in two native calls: the layers, and the head on the rows that are read."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.native.weights import packed_weights
from orchestra_engine.local.passes import PAGE, Floats, Picks, Segment
from orchestra_engine.local.picking import pick

LOGIT_ROWS = 96  # computed at a time, to bound memory


def supports(architecture: Architecture) -> bool:
    head_dim = architecture.head_dim
    return architecture.inner % 16 == 0 and head_dim % 16 == 0 and head_dim <= 256


class NativeBackend:
    pass_tokens = 192
    max_draft = 15

    def __init__(
        self, checkpoint: Checkpoint, page_count: int, kernels: Kernels, cache_dir: Path
    ) -> None:
        a = self._architecture = checkpoint.architecture
        self.page_count, self._kernels = page_count, kernels
        threads = f"{kernels.threads} thread{'s' * (kernels.threads > 1)}"
        self.description = f"cpu, int8, {kernels.instruction_set}, {threads}"
        layers, self._head = packed_weights(checkpoint, kernels, cache_dir)
        self._embedding, self._final_gain = checkpoint.embedding(), checkpoint.final_gain()
        gains = np.stack([np.concatenate(checkpoint.gains(index)) for index in range(a.layers)])
        keys, values = (_untouched(a.layers, a.kv_heads, page_count, a.head_dim) for _ in "kv")
        switches = (a.inner, a.heads, checkpoint.qk_norm, a.eps)
        self._decoder = (*switches, layers, gains, a.rope_table(), keys, values)
        self._taps = np.array(a.taps, np.int32)

    def run(self, segments: Sequence[Segment]) -> list[Picks]:
        states = self._forward(segments)
        top = states[:, -1]
        scale = (np.einsum("ij,ij->i", top, top) / top.shape[1] + self._architecture.eps) ** -0.5
        top = top * scale[:, None] * self._final_gain
        picks, logits, first, row = [], top[:0], 0, 0
        for segment in segments:
            end = row + len(segment.reads)
            if end > first + len(logits):
                first, rows = row, top[row : max(end, row + LOGIT_ROWS)]
                logits = self._kernels.multiply(self._head, self._architecture.vocabulary, rows)
            picks.append(pick(segment, logits[row - first : end - first], states[row:end]))
            row = end
        return picks

    def _forward(self, segments: Sequence[Segment]) -> Floats:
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
        states = np.empty((len(reads), len(self._taps), self._architecture.hidden), np.float32)
        self._kernels.forward(
            self._decoder,
            np.array(rows, np.int32).reshape(-1, 3),
            np.array(pages, np.int32),
            np.array(reads, np.int32),
            self._taps,
            self._embedding.take(tokens, axis=0).astype(np.float32),
            states,
        )
        return states


def _untouched(layers: int, kv_heads: int, pages: int, head_dim: int) -> NDArray[np.float16]:
    """Zeros that take memory only as they are written, and so not as huge pages."""
    shape = (layers, kv_heads, pages, PAGE * head_dim)
    memory = mmap.mmap(-1, 2 * int(np.prod(shape)), mmap.MAP_PRIVATE)
    return np.frombuffer(memory, np.float16).reshape(shape)
