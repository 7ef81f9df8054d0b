"""A linear layer whose weights are laid out once for the CPU's matrix kernels."""

from __future__ import annotations

import platform

import torch
from torch import Tensor, nn

ROW_STEP = 8
"""oneDNN compiles a kernel for each number of rows, so batches are padded to multiples of this."""


class PackedLinear(nn.Module):
    """About twice as fast as `nn.Linear` on a short text, which lays out its weights every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 32)
        self._bias = bias

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")
        return y


def pack_linear_layers(module: nn.Module) -> None:
    """Swap every `nn.Linear` of a model on an x86 CPU for a packed one."""
    if not (torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")):
        return
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(child.weight, child.bias))
