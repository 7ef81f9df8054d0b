"""Tests the kernels before use, since they are compiled locally, perhaps for an untested GPU."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.passes import PAGE, Segment
from orchestra_engine.local.pytorch.cuda.backend import CudaBackend
from orchestra_engine.local.pytorch.eager import EagerBackend

LAYERS = 2  # every layer runs the same compiled code
WIDTHS = (300, 100, 50, 20, 3)  # between them they use every tiling
LABELS = 256
TOLERANCE = 0.25  # rounding gives under 0.01, and a wrong kernel about 1


def compare_with_torch(checkpoint: Checkpoint, device: str, precision: str) -> None:
    """Raises unless the first layers give the logits that plain torch does."""
    short, whole = copy.copy(checkpoint), checkpoint.architecture
    short.architecture = replace(whole, layers=min(whole.layers, LAYERS))
    widths = [min(width, whole.window) for width in WIDTHS]
    pages = range(-(-max(widths) // PAGE))
    backends = [kind(short, len(pages), device, precision) for kind in (CudaBackend, EagerBackend)]
    for width in widths:
        drawn = np.random.default_rng(width).integers(whole.vocabulary, size=width + LABELS)
        tokens, labels = drawn[:width].tolist(), drawn[width:].tolist()
        segment = Segment(tokens=tokens, start=0, pages=pages, reads=range(width), labels=labels)
        found, expected = (np.asarray(each.run([segment])[0].logits) for each in backends)
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        if not error < TOLERANCE:
            raise ArithmeticError(f"logits differ from torch's by {error:.0%} at {width} rows")
