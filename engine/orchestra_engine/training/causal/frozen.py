"""A frozen matrix, whose forward and backward products both run on the int8 kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.passes import Floats


class FrozenMatrix:
    """A linear layer with fixed int8 weights, which passes gradients back to its input.

    `balance` moves the size of a few large input channels into the weights, as in serving.
    """

    def __init__(self, kernels: Kernels, projection: Projection, balance: Floats | None) -> None:
        self._kernels = kernels
        self._outputs, self._inputs = projection.weight.shape
        self._balance = np.float32(1) if balance is None else balance.copy()
        self._forward = kernels.pack(Projection(projection.weight * self._balance, projection.bias))
        self._backward = kernels.pack(Projection(projection.weight.T))

    def __call__(self, rows: Tensor) -> Tensor:
        outputs: Tensor = _Product.apply(rows, self)  # type: ignore[no-untyped-call]
        return outputs

    def forward(self, rows: Tensor) -> Tensor:
        balanced = rows.detach().contiguous().numpy() / self._balance
        return torch.from_numpy(self._kernels.multiply(self._forward, self._outputs, balanced))

    def backward(self, gradient: Tensor) -> Tensor:
        rows = gradient.contiguous().numpy()
        return torch.from_numpy(self._kernels.multiply(self._backward, self._inputs, rows))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: FrozenMatrix) -> Tensor:
        ctx.matrix = matrix
        return matrix.forward(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.backward(gradients[0]), None
