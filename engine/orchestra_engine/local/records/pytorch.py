"""The backbone in plain torch: the reference, the path for a GPU, and what training builds on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from orchestra_engine.local.adapter import DOWN, GATE_UP, OUTPUT, QKV
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.weights import SkillWeights

Updates: TypeAlias = Sequence[Sequence[tuple[Tensor, Tensor]]]
"""For each layer and matrix, an adapter's `down` and `up`."""


@dataclass(frozen=True, eq=False)
class TorchSkill:
    updates: Updates
    head: Tensor
    bias: Tensor


@dataclass(frozen=True)
class _Batch:
    updates: Updates
    length: int
    visible: Sequence[Tensor]
    """The attention masks of global and of local layers, [canvases, 1, queries or 1, keys]."""


class TorchEncoder:
    pass_rows = 8192

    def __init__(self, backbone: Backbone, device: str) -> None:
        self.backbone, self.device = backbone, torch.device(device)
        self.embedding = backbone.embedding()
        self._layers = [[*map(self.tensor, backbone.matrices(i))] for i in range(backbone.layers)]
        self._gains = [self.tensor(backbone.gains(index)) for index in range(backbone.layers)]
        self._outer_gains = self.tensor(backbone.embedding_gain), self.tensor(backbone.final_gain)
        cosines, sines = self.tensor(backbone.rope_tables())[:, :, None].chunk(2, dim=-1)
        self._cosines = torch.cat([cosines, cosines], dim=-1)  # [2, window, 1, head_dim]
        self._sines = torch.cat([-sines, sines], dim=-1)

    def tensor(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def prepare(self, weights: SkillWeights) -> TorchSkill:
        assert weights.head.bias is not None
        updates = [
            [(self.tensor(down), self.tensor(up)) for down, up in layer]
            for layer in weights.adapter.layers
        ]
        return TorchSkill(updates, self.tensor(weights.head.weight), self.tensor(weights.head.bias))

    @torch.inference_mode()
    def run(self, canvases: Sequence[tuple[Floats, TorchSkill]]) -> list[Floats]:
        found: dict[int, Floats] = {}
        # Canvases are padded to the longest, so only those of about one length go together.
        groups: dict[tuple[TorchSkill, int], list[int]] = {}
        for at, (rows, skill) in enumerate(canvases):
            groups.setdefault((skill, (len(rows) // 32).bit_length()), []).append(at)
        for (skill, _), members in groups.items():
            lengths = [len(canvases[at][0]) for at in members]
            stream = self.tensor(np.concatenate([canvases[at][0] for at in members]))
            stream = self.layers(self._normed(stream, self._outer_gains[0]), lengths, skill.updates)
            outputs = linear(self._normed(stream, self._outer_gains[1]), skill.head, skill.bias)
            found.update(zip(members, map(Tensor.numpy, outputs.cpu().split(lengths)), strict=True))
        return [found[at] for at in range(len(canvases))]

    def layers(self, stream: Tensor, lengths: list[int], updates: Updates) -> Tensor:
        """Runs all layers on `stream`, [positions, hidden], in which canvases are concatenated."""
        length = max(lengths)
        positions = torch.arange(length, device=self.device)
        is_real = positions < torch.tensor(lengths, device=self.device)[:, None, None, None]
        is_near = (positions[:, None] - positions).abs() <= self.backbone.window_radius
        is_self = positions[:, None] == positions  # so that padding has something to see
        batch = _Batch(updates, length, [is_real, is_real & is_near | is_self])
        stream = pad_sequence(stream.split(lengths), batch_first=True).flatten(0, 1)
        for index in range(self.backbone.layers):
            stream = self._layer(index, stream, batch)
        return stream[is_real.flatten()]

    def _layer(self, index: int, stream: Tensor, batch: _Batch) -> Tensor:
        def project(which: int, rows: Tensor) -> Tensor:
            down, up = batch.updates[index][which]
            return linear(rows, self._layers[index][which]).addmm_(linear(rows, down), up.T)

        gains, heads = self._gains[index], self.backbone.heads
        kind = int(self.backbone.is_local[index])
        qkv = project(QKV, self._normed(stream, gains[0]) if index else stream)
        parts = qkv.view(-1, batch.length, 3, heads, stream.shape[1] // heads).unbind(2)
        cosines, sines = self._cosines[kind, : batch.length], self._sines[kind, : batch.length]
        half = parts[0].shape[-1] // 2
        turned = [torch.addcmul(part * cosines, part.roll(half, -1), sines) for part in parts[:2]]
        queries, keys, values = (part.transpose(1, 2) for part in (*turned, parts[2]))
        mixed = scaled_dot_product_attention(queries, keys, values, batch.visible[kind])
        stream = stream + project(OUTPUT, mixed.transpose(1, 2).reshape(stream.shape))
        gate, up = project(GATE_UP, self._normed(stream, gains[1])).chunk(2, dim=1)
        return stream + project(DOWN, gelu(gate) * up)

    def _normed(self, rows: Tensor, gain: Tensor) -> Tensor:
        return layer_norm(rows, gain.shape, gain, eps=self.backbone.eps)
