"""The backbone on the int8 kernels. A pass over all its layers is one native call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.adapter import Adapter, Update
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.adapters import pack_adapter
from orchestra_engine.local.native.kernels import Kernels, aligned_bytes, gate_order
from orchestra_engine.local.native.packing import (
    COMMON_TOKENS,
    PROBE_TOKENS,
    balance_factors,
    channel_sizes,
)
from orchestra_engine.local.native.weights import cache_path, fill_once
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.weights import SkillWeights
from orchestra_engine.progress import track
from orchestra_engine.settings import read_settings


def supports(backbone: Backbone) -> bool:
    head_dim = backbone.hidden / backbone.heads
    return backbone.inner % 16 == 0 and head_dim % 16 == 0 and head_dim <= 256


@dataclass(frozen=True, eq=False)
class PackedSkill:
    adapter: NDArray[np.int8]
    head: NDArray[np.int8]
    outputs: int


class NativeEncoder:
    pass_rows = 384

    def __init__(self, backbone: Backbone, kernels: Kernels) -> None:
        self._backbone, self._kernels = backbone, kernels
        count, hidden = backbone.layers, backbone.hidden
        layers = count * sum(kernels.packed_size(*shape) for shape in backbone.shapes)
        factors = layers + 4 * (2 * count + 1) * hidden
        block = aligned_bytes(factors + 2 * backbone.vocabulary * hidden)
        self._layers = block[:layers].reshape(count, -1)
        balances = block[layers:factors].view(np.float32).reshape(-1, hidden)
        self.balance, self._head_balance = balances[:-1].reshape(count, 2, hidden), balances[-1]
        """The factors on the columns of the matrix that follows each norm, as in `packing`."""
        self.embedding = block[factors:].view(np.float16).reshape(-1, hidden)
        self._rope = backbone.rope_tables()
        cache = read_settings().cache_dir
        path = cache_path(backbone.tensors.files, backbone.fingerprint, kernels, cache)
        fill_once(block, self._fill, path)
        self._gains = np.stack([self._layer_gains(index) for index in range(count)])
        self._final_gain = backbone.final_gain / self._head_balance

    def prepare(self, weights: SkillWeights) -> PackedSkill:
        layers = [
            [qkv, Update(out.down, _centred(out.up)), gate, Update(down.down, _centred(down.up))]
            for qkv, out, gate, down in weights.adapter.layers
        ]
        adapter = pack_adapter(Adapter(b"", layers), self._kernels, self.balance)
        head = Projection(weights.head.weight * self._head_balance, weights.head.bias)
        return PackedSkill(adapter, self._kernels.pack(head), len(head.weight))

    def run(self, canvases: Sequence[tuple[Floats, PackedSkill]]) -> list[Floats]:
        skills = [*{skill: None for _, skill in canvases}]
        sequences, first = [], 0
        for rows, skill in canvases:
            sequences.append((first, len(rows), skills.index(skill)))
            first += len(rows)
        embedded = np.concatenate([rows for rows, _ in canvases])
        stream = self._normed(embedded, self._backbone.embedding_gain)
        self._encode(self._layers, self._gains, sequences, stream, [s.adapter for s in skills])
        top = self._normed(stream, self._final_gain)
        return [
            self._kernels.multiply(skill.head, skill.outputs, top[first : first + length])
            for (_, skill), (first, length, _) in zip(canvases, sequences, strict=True)
        ]

    def _encode(
        self,
        layers: NDArray[np.int8],
        gains: Floats,
        sequences: Sequence[tuple[int, int, int]],
        stream: Floats,
        adapters: list[NDArray[np.int8]],
    ) -> None:
        b = self._backbone
        encoder = b.inner, b.heads, b.window_radius, b.eps, layers.reshape(-1), gains, self._rope
        self._kernels.encode(encoder, np.array(sequences, np.int32), stream, adapters)

    def _normed(self, rows: Floats, gain: Floats) -> Floats:
        normed: Floats = rows - rows.mean(axis=1, keepdims=True)
        variance = np.einsum("ij,ij->i", normed, normed) / rows.shape[1]
        normed *= (variance[:, None] + self._backbone.eps) ** -0.5
        normed *= gain
        return normed

    def _layer_gains(self, index: int) -> Floats:
        """Returns a layer's row of `gains`, as csrc/encoder.h lays it out."""
        gains = self._backbone.gains(index) / self.balance[index]
        return np.append(gains, np.array([index > 0, self._backbone.is_local[index]], np.float32))

    def _fill(self) -> None:
        """Packs the weights. Random tokens run through each packed layer, to balance the next."""
        backbone = self._backbone
        self.embedding[:] = backbone.embedding()
        count, choices = min(PROBE_TOKENS, backbone.window), min(COMMON_TOKENS, backbone.vocabulary)
        embedded = self.embedding[np.random.default_rng(0).integers(choices, size=count)]
        stream = self._normed(embedded.astype(np.float32), backbone.embedding_gain)
        for index in track(range(backbone.layers), "Packing the weights, once"):
            qkv, output, gate_up, down = backbone.matrices(index)
            sizes, balance = channel_sizes(stream) * backbone.gains(index), self.balance[index]
            balance[0] = balance_factors(sizes[0], qkv) if index else 1  # layer 0 has no norm
            balance[1] = balance_factors(sizes[1], gate_up)
            gate_up = gate_up[gate_order(backbone.inner)]
            matrices = qkv * balance[0], _centred(output), gate_up * balance[1], _centred(down)
            packed = [self._kernels.pack(Projection(matrix)) for matrix in matrices]
            np.concatenate(packed, out=self._layers[index])
            gains = self._layer_gains(index)[None]
            self._encode(self._layers[index], gains, [(0, count, -1)], stream, [])
        sizes = channel_sizes(stream) * backbone.final_gain
        self._head_balance[:] = balance_factors(sizes, np.ones((1, backbone.hidden)))


def _centred(matrix: Floats) -> Floats:
    """Subtracts the mean from a matrix's outputs, since every later norm would remove it anyway."""
    centred: Floats = matrix - matrix.mean(axis=0)
    return centred
