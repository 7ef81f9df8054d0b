"""The interface of the record denoiser's backends, and the choice of one for this machine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.hardware import choose_device, choose_precision, thread_count
from orchestra_engine.local.native.kernels import Kernels, choose_kernels
from orchestra_engine.local.options import Options
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.native import NativeEncoder, supports
from orchestra_engine.local.records.plain import NumpyEncoder
from orchestra_engine.local.records.weights import SkillWeights


class RecordBackend(Protocol):
    pass_rows: int
    """The number of positions past which a wider pass is no cheaper per position."""
    embedding: NDArray[np.float16]

    def prepare(self, weights: SkillWeights) -> Any:
        """Converts a skill's adapter and head to the form that `run` takes. It is thread-safe."""

    def run(self, canvases: Sequence[tuple[Floats, Any]]) -> list[Floats]:
        """Returns the head's outputs for each canvas, given its embeddings and prepared skill."""


def kernels_for(backbone: Backbone, options: Options) -> Kernels | None:
    """Returns the int8 kernels for this backbone, or None where numpy or torch has to run."""
    precision = choose_precision(options, choose_device(options), suits_kernels=supports(backbone))
    return choose_kernels(thread_count(options)) if precision == "int8" else None


def make_backend(backbone: Backbone, options: Options) -> RecordBackend:
    if kernels := kernels_for(backbone, options):
        return NativeEncoder(backbone, kernels)
    if options.precision == "auto" and choose_device(options) == "cpu":
        return NumpyEncoder(backbone)
    from orchestra_engine.local.records.pytorch import TorchEncoder

    return TorchEncoder(backbone, choose_device(options))
