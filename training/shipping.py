"""Makes a skill's weights take less room in the wheel."""

from __future__ import annotations

import torch
from safetensors.torch import load, save

DROPPED_BITS = 5
"""How many of bfloat16's seven mantissa bits are rounded away.

The rounding errors average out over a row, and the wheel stays under 45 MB.
"""


def compressible(weights: bytes) -> bytes:
    """Rounds the adapter's bfloat16 values so that their low bits are zero and compress well."""
    tensors = load(weights)
    for name, tensor in tensors.items():
        if tensor.dtype == torch.bfloat16:
            bits = tensor.view(torch.int16) + (1 << DROPPED_BITS - 1)
            tensors[name] = (bits >> DROPPED_BITS << DROPPED_BITS).view(torch.bfloat16)
    return save(tensors)
