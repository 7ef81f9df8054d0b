"""A whole pass in two native calls: the layers, and the head on the rows that are read."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.native.decoder import NativeDecoder
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.native.weights import packed_weights
from orchestra_engine.local.passes import Picks, Segment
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
        self._architecture = checkpoint.architecture
        self.page_count, self._kernels = page_count, kernels
        threads = f"{kernels.threads} thread{'s' * (kernels.threads > 1)}"
        self.description = f"cpu, int8, {kernels.instruction_set}, {threads}"
        weights = packed_weights(checkpoint, kernels, cache_dir)
        self._head, self._final_gain = weights.head, checkpoint.final_gain() / weights.head_balance
        self._decoder = NativeDecoder(
            checkpoint, kernels, weights.layers, weights.balance, page_count
        )

    def run(self, segments: Sequence[Segment]) -> list[Picks]:
        states = self._decoder.forward(segments, self._architecture.taps)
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
