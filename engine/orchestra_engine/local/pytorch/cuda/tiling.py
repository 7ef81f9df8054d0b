"""How each matrix product is cut into programs."""

from __future__ import annotations

from typing import NamedTuple

import torch


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


class Tilings(NamedTuple):
    heads: Tiling
    stream: Tiling
    gated: Tiling
    logits: Tiling


# Keyed by the most rows that they suit. Each fits in a GeForce's 99 KiB of shared memory.
TILINGS = {
    32: Tilings(
        Tiling(16, 16, 256, 4, 4),
        Tiling(16, 16, 256, 4, 4),
        Tiling(16, 32, 256, 4, 3),
        Tiling(16, 64, 128, 4, 3),
    ),
    256: Tilings(
        Tiling(64, 32, 128, 4, 4),
        Tiling(64, 32, 128, 4, 4),
        Tiling(64, 64, 64, 4, 4),
        Tiling(64, 128, 64, 4, 3),
    ),
    2**31: Tilings(
        Tiling(128, 64, 64, 4, 4),
        Tiling(128, 64, 64, 4, 4),
        Tiling(128, 128, 64, 8, 3),
        Tiling(64, 128, 64, 4, 3),
    ),
}
FLOAT32 = Tilings(*[Tiling(32, 32, 32, 4, 2)] * 4)  # no tensor cores, so there is little to tune


def choose_tilings(rows: int, dtype: torch.dtype) -> Tilings:
    if dtype == torch.float32:
        return FLOAT32
    return next(tilings for most, tilings in TILINGS.items() if rows <= most)
