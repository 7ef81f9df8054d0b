"""The decoder in plain torch. The caller supplies attention, and with it the cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu

from orchestra_engine.local.checkpoint import Checkpoint, Projection
from orchestra_engine.progress import track

Attention: TypeAlias = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""(layer, queries, keys, values), each [rows, heads, head_dim], to [rows, heads, head_dim]."""


class Decoder:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        a = self.architecture = checkpoint.architecture
        self.device, self.dtype, self.qk_norm = device, dtype, checkpoint.qk_norm
        self.embedding = self._tensor(checkpoint.embedding())
        untied = checkpoint.has("lm_head.weight")
        self.head = self._tensor(checkpoint.head()) if untied else self.embedding
        self.final_gain = self._tensor(checkpoint.final_gain())
        self.turns = torch.from_numpy(a.rope_table()).to(device)
        self.gains = [list(map(self._tensor, checkpoint.gains(i))) for i in range(a.layers)]
        self.layers = [
            list(map(self._linear, (layer.qkv, layer.output, layer.gate_up, layer.down)))
            for layer in map(checkpoint.layer, track(range(a.layers), "Loading weights"))
        ]

    def forward(
        self, tokens: Tensor, positions: Tensor, reads: Tensor, attend: Attention
    ) -> Tensor:
        """The states of the rows that are read: [reads, taps, hidden]."""
        a = self.architecture
        stream, states = self.embedding[tokens], []
        cos, sin = self.turns[positions, None].chunk(2, dim=-1)
        for index, (qkv, output, gate_up, down) in enumerate(self.layers):
            attention_gain, mlp_gain, q_gain, k_gain = self.gains[index]
            heads = linear(self._norm(stream, attention_gain), *qkv).unflatten(1, (-1, a.head_dim))
            queries, keys, values = heads.split([a.heads, a.kv_heads, a.kv_heads], dim=1)
            if self.qk_norm:
                queries, keys = self._norm(queries, q_gain), self._norm(keys, k_gain)
            mixed = attend(index, _turn(queries, cos, sin), _turn(keys, cos, sin), values)
            stream = stream + linear(mixed.flatten(1), *output)
            gate, up = linear(self._norm(stream, mlp_gain), *gate_up).chunk(2, dim=1)
            stream = stream + linear(silu(gate) * up, *down)
            states += [stream[reads] for tap in a.taps if tap == index + 1]
        return torch.stack(states, dim=1)

    def logits(self, states: Tensor) -> Tensor:
        return linear(self._norm(states[:, -1], self.final_gain), self.head).float()

    def _norm(self, rows: Tensor, gain: Tensor) -> Tensor:
        return rms_norm(rows, gain.shape, gain, self.architecture.eps)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array.astype(np.float32, copy=False)).to(self.device, self.dtype)

    def _linear(self, projection: Projection) -> tuple[Tensor, Tensor | None]:
        bias = projection.bias
        return self._tensor(projection.weight), None if bias is None else self._tensor(bias)


def _turn(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = heads.chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1).to(heads.dtype)
