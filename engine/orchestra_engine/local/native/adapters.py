"""Packs an adapter for the kernels: 16 words that start with its four ranks, then its matrices."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.adapter import GATE_UP, QKV, Adapter
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import Kernels, aligned_bytes, gate_order
from orchestra_engine.local.passes import Floats


def pack_adapter(adapter: Adapter, kernels: Kernels, balance: Floats) -> NDArray[np.int8]:
    """Packs an adapter's matrices to int8, in one aligned block.

    `balance` holds the backbone's balancing factors (see `packing`), since the adapter and the
    backbone read the same quantised inputs.
    """
    ranks = np.max([[len(update.down) for update in layer] for layer in adapter.layers], axis=0)
    parts = [np.pad(ranks, (0, 12)).astype(np.int32).view(np.int8)]
    for layer, (before_qkv, before_mlp) in zip(adapter.layers, balance, strict=True):
        for which, ((down, up), rank) in enumerate(zip(layer, ranks, strict=True)):
            if which == QKV:
                down = down * before_qkv
            elif which == GATE_UP:
                down, up = down * before_mlp, up[gate_order(len(up) // 2)]
            if rank:
                lacking = (0, rank - len(down))
                padded = np.pad(down, (lacking, (0, 0))), np.pad(up, ((0, 0), lacking))
                parts += [kernels.pack(Projection(matrix)) for matrix in padded]
    return np.concatenate(parts, out=aligned_bytes(sum(map(len, parts))))
