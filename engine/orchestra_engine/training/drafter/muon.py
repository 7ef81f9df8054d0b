"""Muon: momentum, with each matrix's update made nearly orthogonal.

torch has one only in recent releases, and it works in bfloat16, which most CPUs do slowly.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
ROUNDS = 4
POLYNOMIAL = (3.4445, -4.7750, 2.0315)  # moves every singular value towards 1
UPDATE_SIZE = 0.2  # the root mean square of AdamW's updates, so that learning rates carry over


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 0.0})
        self._weight_decay, self._dtype = weight_decay, dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for matrix in group["params"]:
            if not (state := self.state[matrix]):
                state["momentum"] = torch.zeros_like(matrix)
            momentum = state["momentum"].lerp_(matrix.grad, 1 - MOMENTUM)
            update = _orthogonal(matrix.grad.lerp_(momentum, MOMENTUM).to(self._dtype))
            matrix.mul_(1 - group["lr"] * self._weight_decay)
            matrix.add_(update, alpha=-group["lr"] * UPDATE_SIZE * max(matrix.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Approximates the nearest orthogonal matrix by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    first, second, third = POLYNOMIAL
    result: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(ROUNDS):
        gram = result @ result.T
        result = result.addmm(gram.addmm(gram, gram, beta=second, alpha=third), result, beta=first)
    return result
