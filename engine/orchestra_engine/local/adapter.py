"""A LoRA adapter, as low-rank updates to a decoder's fused matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

QKV, OUTPUT, GATE_UP, DOWN = range(4)
MAX_RANK = 128


class Update(NamedTuple):
    """Adds `up @ down` to a matrix. Its rank is 0 where the adapter leaves the matrix alone."""

    down: NDArray[np.float32]
    up: NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Adapter:
    digest: bytes
    """A hash of its weights, which keeps its pages apart from others' in the prefix cache."""
    layers: Sequence[Sequence[Update]]
    """Each layer's updates, indexed by the constants `QKV` to `DOWN`."""
