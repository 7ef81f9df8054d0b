"""An encoder's layers with an adapter to train, as one native call in each direction."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import Kernels, aligned_bytes
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.backbone import MATRICES, Backbone
from orchestra_engine.local.records.native import NativeEncoder

RANK = 16
"""The adapter's rank, which must match csrc/training.h."""


class NativeLayers:
    """The encoder's layers on the int8 kernels, differentiable in their input and adapter.

    It keeps the activations of one forward pass, so call backward before the next forward.
    """

    def __init__(self, backbone: Backbone, kernels: Kernels) -> None:
        self._kernels = kernels
        self._balance = NativeEncoder(backbone, kernels).balance.copy()
        forward, backward, gains = [], [], []
        for index, (before_qkv, before_mlp) in enumerate(self._balance):
            qkv, output, gate_up, down = matrices = backbone.matrices(index)
            balanced = qkv * before_qkv, output, gate_up * before_mlp, down
            forward += [kernels.pack(Projection(matrix)) for matrix in balanced]
            backward += [kernels.pack(Projection(matrix.T)) for matrix in matrices]
            gains.append([*backbone.gains(index).ravel(), index > 0, backbone.is_local[index]])
        b, self._transposed = backbone, _joined(backward)
        arrays = _joined(forward), np.array(gains, np.float32), b.rope_tables()
        self._encoder = (b.inner, b.heads, b.window_radius, b.eps, *arrays)
        self._row_floats = b.layers * (8 * b.hidden + 3 * b.inner + len(MATRICES) * RANK)
        self._tape = np.empty(0, np.float32)

    def __call__(self, stream: Tensor, lengths: Sequence[int], adapter: Tensor) -> Tensor:
        """Runs all layers on `stream`, which holds the canvases' positions, concatenated.

        `adapter` is one flat tensor, laid out as in csrc/training.h.
        """
        if len(self._tape) < (needed := len(stream) * self._row_floats):
            self._tape = aligned_bytes(5 * needed).view(np.float32)  # with a quarter to spare
        firsts = accumulate(lengths, initial=0)
        sequences = [(first, length, -1) for length, first in zip(lengths, firsts, strict=False)]
        arguments = stream, adapter, self, np.array(sequences, np.int32)
        outputs: Tensor = _Layers.apply(*arguments)  # type: ignore[no-untyped-call]
        return outputs

    def run(
        self, sequences: NDArray[np.int32], adapter: Floats, rows: Tensor, gradient: Floats | None
    ) -> Tensor:
        rows = rows.detach().clone(memory_format=torch.contiguous_format)
        arrays = self._transposed, self._balance, sequences, adapter, self._tape, rows.numpy()
        self._kernels.train(self._encoder, *arrays, gradient)
        return rows


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, stream: Tensor, adapter: Tensor, layers: NativeLayers, sequences: Any
    ) -> Tensor:
        ctx.layers, ctx.sequences, ctx.adapter = layers, sequences, adapter.detach().numpy()
        return layers.run(sequences, ctx.adapter, stream, None)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        of_adapter = torch.empty(len(ctx.adapter))
        of_stream = ctx.layers.run(ctx.sequences, ctx.adapter, gradients[0], of_adapter.numpy())
        return of_stream, of_adapter, None, None


def _joined(parts: Sequence[NDArray[np.int8]]) -> NDArray[np.int8]:
    return np.concatenate(parts, out=aligned_bytes(sum(map(len, parts))))
