"""Rounds a checkpoint's matrices to int8, balanced against the inputs that they will meet.

A few channels of the residual stream are far larger than the rest, and magnify the rounding of
their weights. So a matrix that follows a norm has each column multiplied by a factor, and the
norm's gain divided by it, until neither side stands out. The product is unchanged.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.checkpoint import Checkpoint, Layer, Projection
from orchestra_engine.local.native.decoder import NativeDecoder
from orchestra_engine.local.native.kernels import Kernels, aligned_bytes, gate_order
from orchestra_engine.local.native.sinks import SINKS, FirstPosition
from orchestra_engine.local.passes import PAGE, Floats, Segment
from orchestra_engine.progress import track

HEAD_ROWS = 4096  # packed at a time, to bound memory; a multiple of the kernels' panel
PROBE_TOKENS = 96
FIRST_TOKENS = 16
COMMON_TOKENS = 4096
SAMPLED_ROWS = 512


class PackedWeights:
    """A checkpoint's packed weights, as views of one block of memory.

    The block gets its values from `fill`, or from a cached file.
    """

    def __init__(self, checkpoint: Checkpoint, kernels: Kernels) -> None:
        self._checkpoint, self._kernels = checkpoint, kernels
        a, size = checkpoint.architecture, kernels.packed_size
        queries, keys = a.heads * a.head_dim, a.kv_heads * a.head_dim
        attention = size(queries + 2 * keys, a.hidden) + size(a.hidden, queries)
        layers = a.layers * (attention + size(2 * a.inner, a.hidden) + size(a.hidden, a.inner))
        matrices = layers + size(a.vocabulary, a.hidden)
        sketch = matrices + kernels.sketch_size(a.vocabulary, a.hidden)
        floats = sketch + 4 * (2 * a.layers + 1) * a.hidden
        columns = floats + 4 * a.layers * SINKS * a.hidden
        self.block = aligned_bytes(columns + 4 * a.layers * SINKS)
        ends = [layers, matrices, sketch, floats, columns]
        self.layers, self.head, self.sketch, *rest = np.split(self.block, ends)
        factors = rest[0].view(np.float32).reshape(-1, a.hidden)
        self.balance, self.head_balance = factors[:-1].reshape(a.layers, 2, -1), factors[-1]
        self.sink_columns = rest[1].view(np.float32).reshape(a.layers, SINKS, -1)
        self.sinks = rest[2].view(np.int32).reshape(a.layers, SINKS)

    def decoder(self, page_count: int) -> NativeDecoder:
        sinks = self.sinks, self.sink_columns
        return NativeDecoder(
            self._checkpoint, self._kernels, self.layers, self.balance, sinks, page_count
        )

    def fill(self) -> None:
        """Packs the checkpoint's weights into the block.

        The layers are packed twice: the first, unbalanced packing is used to measure which channels
        are large.
        """
        checkpoint = self._checkpoint
        self.balance[:] = 1
        self._pack(self.layers, self._unbalanced())
        streams = self._probe()
        self._pack(self.layers, self._balanced(streams))
        head = checkpoint.head()
        self.head_balance[:] = balance_factors(streams[-1] * checkpoint.final_gain(), head)
        parts = np.split(head, range(HEAD_ROWS, len(head), HEAD_ROWS))
        self._pack(self.head, (Projection(p.astype(np.float32) * self.head_balance) for p in parts))
        self.sketch[:] = self._kernels.sketch(self.head, *head.shape)

    def _pack(self, target: NDArray[np.int8], projections: Iterable[Projection]) -> None:
        for matrix in map(self._kernels.pack, projections):
            target[: len(matrix)], target = matrix, target[len(matrix) :]

    def _unbalanced(self) -> Iterator[Projection]:
        """Yields the matrices without balancing, and records the attention sinks' channels."""
        first = FirstPosition(self._checkpoint, self._random_tokens(FIRST_TOKENS))
        for index, layer, gains in self._each_layer("Measuring the weights, once"):
            self.sinks[index] = first.sinks(layer, gains)
            self.sink_columns[index] = layer.down.weight[:, self.sinks[index]].T
            yield from (layer.qkv, layer.output, self._interleaved(layer.gate_up), layer.down)

    def _balanced(self, streams: Floats) -> Iterator[Projection]:
        for index, layer, gains in self._each_layer("Packing the weights, once"):
            gate_up = self._interleaved(layer.gate_up)
            for side, weight in enumerate((layer.qkv.weight, gate_up.weight)):
                self.balance[index, side] = balance_factors(streams[index] * gains[side], weight)
                weight *= self.balance[index, side]
            yield from (layer.qkv, layer.output, gate_up, layer.down)

    def _each_layer(self, label: str) -> Iterator[tuple[int, Layer, list[Floats]]]:
        for index in track(range(self._checkpoint.architecture.layers), label):
            yield index, self._checkpoint.layer(index), self._checkpoint.gains(index)

    def _interleaved(self, gate_up: Projection) -> Projection:
        order, bias = gate_order(self._checkpoint.architecture.inner), gate_up.bias
        return Projection(gate_up.weight[order], None if bias is None else bias[order])

    def _probe(self) -> Floats:
        """Measures each channel's size before each layer and after the last.

        The result is [layers + 1, hidden].
        """
        a, pages = self._checkpoint.architecture, PROBE_TOKENS // PAGE
        count = min(PROBE_TOKENS, a.window)
        tokens = self._random_tokens(count)
        # The first position is unlike all others, so it is not read.
        segment = Segment(
            tokens=tokens.tolist(), start=0, pages=range(pages), reads=range(1, count)
        )
        states = self.decoder(pages).forward([segment], range(1, a.layers + 1))
        embedded = self._checkpoint.embedding()[tokens[1:], None].astype(np.float32)
        return channel_sizes(np.concatenate([embedded, states], axis=1))

    def _random_tokens(self, count: int) -> NDArray[np.int64]:
        """Draws tokens to probe with.

        Random ones will do, since any text has the same large channels.
        """
        choices = min(COMMON_TOKENS, self._checkpoint.architecture.vocabulary)
        return np.random.default_rng(0).integers(choices, size=count)


def channel_sizes(rows: Floats) -> Floats:
    """Returns the root mean square over the first axis, after scaling each row to unit size."""
    squares = np.square(rows)
    sizes: Floats = np.sqrt((squares / (squares.mean(axis=-1, keepdims=True) + 1e-30)).mean(axis=0))
    return sizes


def balance_factors(inputs: Floats, weight: NDArray[Any]) -> Floats:
    columns = channel_sizes(weight[:: max(len(weight) // SAMPLED_ROWS, 1)].astype(np.float32))
    sizes = np.abs(inputs) / (np.median(np.abs(inputs)) + 1e-30)
    factors: Floats = np.sqrt(sizes.clip(0.25, 1e4) / columns.clip(0.05))
    return factors
