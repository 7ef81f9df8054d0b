"""The few MLP channels that are kept in floats at the first position, which is an attention sink.

A model marks that position with activations thousands of times larger than the rest. If they were
rounded, they would cause as much error as all the other positions together.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.checkpoint import Checkpoint, Layer, Projection
from orchestra_engine.local.passes import Floats

SINKS = 8
"""How many channels each layer keeps in floats, as in csrc/decoder.h."""


class FirstPosition:
    """Takes `tokens` through the layers in floats, each as if it began a text."""

    def __init__(self, checkpoint: Checkpoint, tokens: NDArray[np.int64]) -> None:
        self._architecture = checkpoint.architecture
        self._stream = checkpoint.embedding()[tokens].astype(np.float32)

    def sinks(self, layer: Layer, gains: list[Floats]) -> NDArray[np.intp]:
        """Runs one more layer, and returns the largest input channels of its `down`."""
        a, count = self._architecture, len(self._stream)
        values = _project(layer.qkv, self._normed(gains[0]))[:, -a.kv_heads * a.head_dim :]
        # The first position attends only to itself, so each head returns its own value.
        mixed = values.reshape(count, a.kv_heads, -1).repeat(a.heads // a.kv_heads, axis=1)
        self._stream += _project(layer.output, mixed.reshape(count, -1))
        gate, up = np.split(_project(layer.gate_up, self._normed(gains[1])), 2, axis=1)
        inner = gate * (1 + np.tanh(gate / 2)) / 2 * up
        self._stream += _project(layer.down, inner)
        return np.argsort(-np.abs(inner).mean(axis=0))[:SINKS]

    def _normed(self, gain: Floats) -> Floats:
        sizes = np.square(self._stream).mean(axis=1, keepdims=True) + self._architecture.eps
        normed: Floats = self._stream / np.sqrt(sizes) * gain
        return normed


def _project(projection: Projection, rows: Floats) -> Floats:
    outputs = rows @ projection.weight.T
    return outputs if projection.bias is None else outputs + projection.bias
