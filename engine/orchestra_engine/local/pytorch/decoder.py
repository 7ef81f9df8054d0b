"""The decoder in plain torch. The caller supplies attention, and with it the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu

from orchestra_engine.local.adapter import DOWN, GATE_UP, OUTPUT, QKV, Adapter
from orchestra_engine.local.checkpoint import Checkpoint, Layer, Projection
from orchestra_engine.progress import track

Attention: TypeAlias = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Maps (layer, queries, keys, values) to the output. Each tensor is [rows, heads, head_dim]."""
Adapted: TypeAlias = Sequence[tuple[slice, Adapter]]
Matrix: TypeAlias = Callable[[Tensor], Tensor]


class Decoder:
    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        a = self.architecture = checkpoint.architecture
        self.device, self.dtype, self.qk_norm = device, dtype, checkpoint.qk_norm
        self._adapters: WeakKeyDictionary[Adapter, list[list[list[Tensor]]]] = WeakKeyDictionary()
        self.embedding = self._tensor(checkpoint.embedding())
        untied = checkpoint.has("lm_head.weight")
        self.head = self._tensor(checkpoint.head()) if untied else self.embedding
        self.final_gain = self._tensor(checkpoint.final_gain())
        self.rope = torch.from_numpy(a.rope_table()).to(device)
        self.gains = [list(map(self._tensor, checkpoint.gains(i))) for i in range(a.layers)]
        self.layers = [
            self._matrices(index, checkpoint.layer(index))
            for index in track(range(a.layers), "Loading weights")
        ]

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        reads: Tensor,
        attend: Attention,
        adapted: Adapted = (),
    ) -> Tensor:
        """Returns the hidden states of the rows in `reads`, [reads, taps, hidden]."""
        stream, rope, states = self.embedding[tokens], self.rope[positions, None], []
        for index in range(self.architecture.layers):
            stream = self._layer(index, stream, rope, attend, adapted)
            states += [stream[reads] for tap in self.architecture.taps if tap == index + 1]
        return torch.stack(states, dim=1)

    def logits(self, states: Tensor) -> Tensor:
        return linear(self._norm(states[:, -1], self.final_gain), self.head).float()

    def _layer(
        self, index: int, stream: Tensor, rope: Tensor, attend: Attention, adapted: Adapted
    ) -> Tensor:
        a, project = self.architecture, partial(self._project, index, adapted)
        attention_gain, mlp_gain, q_gain, k_gain = self.gains[index]
        heads = project(QKV, self._norm(stream, attention_gain)).unflatten(1, (-1, a.head_dim))
        queries, keys, values = heads.split([a.heads, a.kv_heads, a.kv_heads], dim=1)
        if self.qk_norm:
            queries, keys = self._norm(queries, q_gain), self._norm(keys, k_gain)
        if index not in a.no_rope_layers:
            queries, keys = _apply_rope(queries, rope), _apply_rope(keys, rope)
        stream = stream + project(OUTPUT, attend(index, queries, keys, values).flatten(1))
        gate, up = project(GATE_UP, self._norm(stream, mlp_gain)).chunk(2, dim=1)
        return stream + project(DOWN, silu(gate) * up)

    def _project(self, index: int, adapted: Adapted, which: int, rows: Tensor) -> Tensor:
        outputs = self.layers[index][which](rows)
        for own, adapter in adapted:
            down, up = self._updates(adapter)[index][which]
            outputs[own] += linear(linear(rows[own], down), up)
        return outputs

    def _matrices(self, index: int, layer: Layer) -> list[Matrix]:
        return list(map(self._linear, (layer.qkv, layer.output, layer.gate_up, layer.down)))

    def _updates(self, adapter: Adapter) -> list[list[list[Tensor]]]:
        if adapter not in self._adapters:
            self._adapters[adapter] = [
                [list(map(self._tensor, update)) for update in layer] for layer in adapter.layers
            ]
        return self._adapters[adapter]

    def _norm(self, rows: Tensor, gain: Tensor) -> Tensor:
        return rms_norm(rows, gain.shape, gain, self.architecture.eps)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array.astype(np.float32, copy=False)).to(self.device, self.dtype)

    def _linear(self, projection: Projection) -> Matrix:
        bias = None if projection.bias is None else self._tensor(projection.bias)
        return partial(linear, weight=self._tensor(projection.weight), bias=bias)


def _apply_rope(heads: Tensor, rope: Tensor) -> Tensor:
    (low, high), (cos, sin) = heads.chunk(2, dim=-1), rope.chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1).to(heads.dtype)
