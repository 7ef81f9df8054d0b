"""A checkpoint on the device, with its rows in the order that the kernels want."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestra_engine.local.checkpoint import Checkpoint, Projection
from orchestra_engine.progress import track


@dataclass(frozen=True)
class Linear:
    weight: Tensor
    bias: Tensor | None


@dataclass(frozen=True, kw_only=True)
class DeviceLayer:
    attention_gain: Tensor
    qkv: Linear
    head_gain: Tensor | None
    """The q and k norms' weight for each output of `qkv`, or None if the model has none."""
    rope: Tensor
    output: Linear
    mlp_gain: Tensor
    gate_up: Linear
    down: Linear


class DeviceWeights:
    """A checkpoint's weights on the device.

    Matrices are in `dtype`. Gains, biases and RoPE tables stay in float32.
    """

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        a = self.architecture = checkpoint.architecture
        self.device, self.dtype = device, dtype
        self.embedding = self._upload(checkpoint.embedding()).to(dtype)
        untied = checkpoint.has("lm_head.weight")
        self.head = self._upload(checkpoint.head()).to(dtype) if untied else self.embedding
        self.final_gain = self._upload(checkpoint.final_gain())
        self._rope = self._upload(a.rope_table()[:, _paired(a.head_dim)])
        self._no_rope = torch.zeros_like(self._rope[: a.window if a.no_rope_layers else 0])
        self._no_rope[:, ::2] = 1  # the cosines
        self.layers = [
            self._layer(checkpoint, index) for index in track(range(a.layers), "Loading weights")
        ]

    def _layer(self, checkpoint: Checkpoint, index: int) -> DeviceLayer:
        a, stored = self.architecture, checkpoint.layer(index)
        attention_gain, mlp_gain, q_gain, k_gain = checkpoint.gains(index)
        # Queries and keys are shuffled alike, which leaves their products as they were.
        heads = np.arange(len(stored.qkv.weight)).reshape(-1, a.head_dim)
        heads[: -a.kv_heads] = heads[: -a.kv_heads, _paired(a.head_dim)]
        head_gain = np.concatenate([q_gain] * a.heads + [k_gain] * 2 * a.kv_heads)[heads.ravel()]
        return DeviceLayer(
            attention_gain=self._upload(attention_gain),
            qkv=self._linear(stored.qkv, heads.ravel()),
            head_gain=self._upload(head_gain) if checkpoint.qk_norm else None,
            rope=self._no_rope if index in a.no_rope_layers else self._rope,
            output=self._linear(stored.output, np.arange(a.hidden)),
            mlp_gain=self._upload(mlp_gain),
            gate_up=self._linear(stored.gate_up, _paired(2 * a.inner)),
            down=self._linear(stored.down, np.arange(a.hidden)),
        )

    def _linear(self, projection: Projection, outputs: NDArray[np.intp]) -> Linear:
        weight = self._upload(projection.weight).to(self.dtype)[torch.from_numpy(outputs)]
        bias = projection.bias
        return Linear(weight, None if bias is None else self._upload(bias[outputs]))

    def _upload(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float32)).to(self.device)


def _paired(size: int) -> NDArray[np.intp]:
    """The order that puts each item of the first half beside its partner in the second."""
    return np.arange(size).reshape(2, -1).T.ravel()
