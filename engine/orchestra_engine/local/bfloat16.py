"""Converts bfloat16, the upper half of a float32. Importing ml_dtypes for it takes 0.6 s."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.passes import Floats


def widen(bits: NDArray[np.uint16]) -> Floats:
    return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
