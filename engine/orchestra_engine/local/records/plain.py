"""The backbone in numpy, for a CPU on which the kernels were not built. It needs no torch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from orchestra_engine.local.adapter import DOWN, GATE_UP, OUTPUT, QKV
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.weights import SkillWeights


class NumpyEncoder:
    pass_rows = 1024

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self.embedding = backbone, backbone.embedding()
        self._layers = [backbone.matrices(index) for index in range(backbone.layers)]
        self._gains = [backbone.gains(index) for index in range(backbone.layers)]
        self._rope = backbone.rope_tables()

    def prepare(self, weights: SkillWeights) -> SkillWeights:
        return weights

    def run(self, canvases: Sequence[tuple[Floats, SkillWeights]]) -> list[Floats]:
        found: dict[int, Floats] = {}
        for skill in {id(skill): skill for _, skill in canvases}.values():
            own = {at: rows for at, (rows, each) in enumerate(canvases) if each is skill}
            cuts = [*accumulate(map(len, own.values()))][:-1]
            stream = self._normed(np.concatenate([*own.values()]), self._backbone.embedding_gain)
            for index in range(self._backbone.layers):
                stream = self._layer(index, stream, cuts, skill)
            top = self._normed(stream, self._backbone.final_gain)
            assert skill.head.bias is not None
            outputs = top @ skill.head.weight.T + skill.head.bias
            found.update(zip(own, np.split(outputs, cuts), strict=True))
        return [found[at] for at in range(len(canvases))]

    def _layer(self, index: int, stream: Floats, cuts: list[int], skill: SkillWeights) -> Floats:
        """Runs one layer on `stream`, [positions, hidden]. `cuts` are the canvases' boundaries."""

        def project(which: int, rows: Floats) -> Floats:
            down, up = skill.adapter.layers[index][which]
            projected: Floats = rows @ self._layers[index][which].T + rows @ down.T @ up.T
            return projected

        gains, is_local = self._gains[index], self._backbone.is_local[index]
        qkv = project(QKV, self._normed(stream, gains[0]) if index else stream)
        mixed = [self._attend(part, is_local) for part in np.split(qkv, cuts)]
        stream = stream + project(OUTPUT, np.concatenate(mixed))
        gate, up = np.split(project(GATE_UP, self._normed(stream, gains[1])), 2, axis=1)
        # GELU by its usual approximation, since numpy has no erf.
        gelu = gate / 2 * (1 + np.tanh(0.7978846 * gate * (1 + 0.044715 * gate * gate)))
        return stream + project(DOWN, gelu * up)

    def _attend(self, qkv: Floats, is_local: bool) -> Floats:
        count = len(qkv)
        parts = qkv.reshape(count, 3, self._backbone.heads, -1).transpose(1, 2, 0, 3)
        cosines, sines = np.split(self._rope[int(is_local), :count], 2, axis=1)
        low, high = np.split(parts[:2], 2, axis=3)
        turned = [low * cosines - high * sines, high * cosines + low * sines]
        queries, keys = np.concatenate(turned, axis=3)  # each [heads, positions, head_dim]
        distances = np.abs(np.arange(count)[:, None] - np.arange(count))
        is_hidden = is_local & (distances > self._backbone.window_radius)
        mixed = []
        for query, key, value in zip(queries, keys, parts[2], strict=True):
            scores = np.where(is_hidden, -np.inf, query @ key.T * query.shape[1] ** -0.5)
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            mixed.append(weights @ value / weights.sum(axis=1, keepdims=True))
        return np.concatenate(mixed, axis=1)

    def _normed(self, rows: Floats, gain: Floats) -> Floats:
        centred = rows - rows.mean(axis=1, keepdims=True)
        deviation = np.sqrt(centred.var(axis=1, keepdims=True) + self._backbone.eps)
        normed: Floats = centred / deviation * gain
        return normed
