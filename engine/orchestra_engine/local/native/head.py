"""The output matrix, which is read only where a token could matter. See csrc/screen.h."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.native.kernels import PANEL, Kernels
from orchestra_engine.local.passes import Floats, Segment

CONFIDENCE_REACH = 6.0
"""Logits this many nats below the best are skipped. Bounds are generous, so little mass is lost."""


class Head:
    def __init__(
        self, kernels: Kernels, packed: NDArray[np.int8], sketch: NDArray[np.int8], vocabulary: int
    ) -> None:
        self._kernels, self._matrices, self._vocabulary = kernels, (packed, sketch), vocabulary

    def logits(self, rows: Floats, segments: Sequence[Segment]) -> Floats:
        """Returns the logits, [reads, vocabulary].

        A token that is not allowed, or is too unlikely to matter, may get -inf.
        """
        if not len(rows):
            return rows
        masks = np.full((len(rows), -(-self._vocabulary // PANEL) * PANEL // 8), 255, np.uint8)
        reaches: list[float] = []
        for segment in segments:
            for row, allowed in enumerate(segment.allowed, len(reaches)):
                if allowed is not None and segment.labels is None:
                    masks[row, : len(allowed)] = allowed[: masks.shape[1]]
                    masks[row, len(allowed) :] = 0
            reaches += [_reach(segment)] * len(segment.reads)
        return self._kernels.screen(
            *self._matrices,
            self._vocabulary,
            rows,
            masks.view(np.uint32),
            np.array(reaches, np.float32),
        )


def _reach(segment: Segment) -> float:
    if segment.temperature or segment.labels is not None:
        return math.inf
    return CONFIDENCE_REACH if segment.wants_confidence else 0.0
