"""What the kernels need of a GPU and a model. This module imports without Triton."""

from __future__ import annotations

from importlib.util import find_spec

import torch

from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.pytorch.cuda.pass_input import TILE_QUERIES

HEAD_DIMS = (16, 32, 64, 128)


def unsupported_reason(model: Architecture, device: str) -> str | None:
    """Returns why the kernels cannot run, if that is known without building them, or else None."""
    if torch.version.hip:
        return "this is not an NVIDIA GPU"
    if (capability := torch.cuda.get_device_capability(device)) < (8, 0):
        return f"this GPU's compute capability is {capability[0]}.{capability[1]}, below 8.0"
    if not find_spec("triton"):
        return "the package triton is not installed"
    if model.head_dim not in HEAD_DIMS:
        return f"this model's heads are {model.head_dim} wide, not one of {HEAD_DIMS}"
    if model.heads > TILE_QUERIES * model.kv_heads:
        return f"this model has more than {TILE_QUERIES} query heads to a key head"
    return None
