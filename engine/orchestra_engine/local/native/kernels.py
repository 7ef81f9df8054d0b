"""The compiled kernels, where they were built and this CPU can run them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.errors import InputError
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.passes import Floats
from orchestra_engine.settings import read_settings

try:
    from orchestra_engine.local.native import _kernels

    BUILT = True
except ImportError:
    BUILT = False

MAX_THREADS = 64
CACHE_LINE = 64
PANEL = 32
"""How many of a matrix's outputs the kernels compute together."""


def instruction_sets() -> list[str]:
    """The instruction sets that this CPU can run, the fastest first."""
    return _kernels.instruction_sets() if BUILT else []


def aligned_bytes(size: int) -> NDArray[np.int8]:
    block = np.empty(size + CACHE_LINE, np.int8)  # numpy asks for huge pages, which speed reading
    return block[-block.ctypes.data % CACHE_LINE :][:size]


def gate_order(inner: int) -> NDArray[np.intp]:
    """Returns the row order that gives each panel 16 gate outputs and their 16 up outputs."""
    return np.arange(2 * inner).reshape(2, -1, PANEL // 2).transpose(1, 0, 2).ravel()


class Kernels:
    def __init__(self, instruction_set: str, threads: int) -> None:
        self.instruction_set, self.threads = instruction_set, min(threads, MAX_THREADS)

    @staticmethod
    def packed_size(outputs: int, width: int) -> int:
        return _kernels.packed_size(outputs, width)

    @staticmethod
    def sketch_size(outputs: int, width: int) -> int:
        return _kernels.sketch_size(outputs, width)

    def forward(
        self, decoder: tuple[Any, ...], *arrays: NDArray[Any], adapters: list[NDArray[np.int8]]
    ) -> None:
        _kernels.forward(self.instruction_set, self.threads, decoder, *arrays, adapters)

    def encode(
        self,
        encoder: tuple[Any, ...],
        sequences: NDArray[np.int32],
        stream: Floats,
        adapters: list[NDArray[np.int8]],
    ) -> None:
        _kernels.encode(self.instruction_set, self.threads, encoder, sequences, stream, adapters)

    def train(self, encoder: tuple[Any, ...], *arrays: NDArray[Any] | None) -> None:
        _kernels.train(self.instruction_set, self.threads, encoder, *arrays)

    def pack(self, projection: Projection) -> NDArray[np.int8]:
        weight, bias = np.ascontiguousarray(projection.weight, np.float32), projection.bias
        packed = aligned_bytes(self.packed_size(*weight.shape))
        bias = np.zeros(len(weight), np.float32) if bias is None else bias
        _kernels.pack(self.instruction_set, self.threads, weight, bias, packed)
        return packed

    def multiply(self, packed: NDArray[np.int8], outputs: int, rows: Floats) -> Floats:
        out = np.empty((len(rows), outputs), np.float32)
        _kernels.multiply(self.instruction_set, self.threads, packed, rows, out)
        return out

    def sketch(self, packed: NDArray[np.int8], outputs: int, width: int) -> NDArray[np.int8]:
        sketch = aligned_bytes(self.sketch_size(outputs, width))
        _kernels.sketch(self.instruction_set, self.threads, outputs, width, packed, sketch)
        return sketch

    def screen(
        self,
        packed: NDArray[np.int8],
        sketch: NDArray[np.int8],
        outputs: int,
        rows: Floats,
        masks: NDArray[np.uint32],
        reaches: Floats,
    ) -> Floats:
        """Like `multiply`, but only for allowed outputs within `reaches` of their row's best.

        Other outputs may be -inf.
        """
        out = np.empty((len(rows), outputs), np.float32)
        _kernels.screen(
            self.instruction_set, self.threads, packed, sketch, rows, masks, reaches, out
        )
        return out


def choose_kernels(threads: int) -> Kernels | None:
    """Returns the fastest kernels that this CPU can run, or None if there are none.

    `ORCHESTRA_INSTRUCTION_SET` overrides the choice.
    """
    usable, forced = instruction_sets(), read_settings().instruction_set
    if forced and forced not in usable:
        raise InputError(
            f"ORCHESTRA_INSTRUCTION_SET is {forced!r}, and this machine has kernels for "
            f"{', '.join(usable) or 'none'}. Name one of those, or unset it."
        )
    return Kernels(forced or usable[0], threads) if usable else None
