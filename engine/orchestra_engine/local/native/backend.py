"""The int8 CPU backend. A pass calls the kernels for the layers, and then for the output head."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.native.decoder import MAX_FORKS
from orchestra_engine.local.native.head import Head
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
    max_forks = MAX_FORKS

    def __init__(
        self, checkpoint: Checkpoint, page_count: int, kernels: Kernels, cache_dir: Path
    ) -> None:
        self._architecture = checkpoint.architecture
        self.page_count, self._kernels = page_count, kernels
        threads = f"{kernels.threads} thread{'s' * (kernels.threads > 1)}"
        self.description = f"cpu, int8, {kernels.instruction_set}, {threads}"
        weights = packed_weights(checkpoint, kernels, cache_dir)
        self._head = Head(kernels, weights.head, weights.sketch, self._architecture.vocabulary)
        self._final_gain = checkpoint.final_gain() / weights.head_balance
        self._decoder = weights.decoder(page_count)

    def run(self, segments: Sequence[Segment]) -> list[Picks]:
        states = self._decoder.forward(segments, self._architecture.taps)
        top = states[:, -1]
        scale = (np.einsum("ij,ij->i", top, top) / top.shape[1] + self._architecture.eps) ** -0.5
        top = top * scale[:, None] * self._final_gain
        flat = [segment for whole in segments for segment in (whole, *whole.forks)]
        found, row = [], 0
        for group in _groups(flat):
            end = row + sum(len(segment.reads) for segment in group)
            logits, first = self._head.logits(top[row:end], group), row
            for segment in group:
                end = row + len(segment.reads)
                found.append(pick(segment, logits[row - first : end - first], states[row:end]))
                row = end
        remaining = iter(found)
        return [
            replace(next(remaining), forks=[next(remaining) for _ in whole.forks])
            for whole in segments
        ]


def _groups(segments: Sequence[Segment]) -> Iterator[list[Segment]]:
    group: list[Segment] = []
    rows = 0
    for segment in segments:
        if rows + len(segment.reads) > LOGIT_ROWS:
            yield group
            group, rows = [], 0
        group.append(segment)
        rows += len(segment.reads)
    yield group
