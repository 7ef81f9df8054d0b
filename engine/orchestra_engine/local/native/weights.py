"""Packs a checkpoint's matrices for the kernels, once, and keeps the result on disk."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.checkpoint import Checkpoint, Projection
from orchestra_engine.local.native.kernels import Kernels, aligned_bytes
from orchestra_engine.progress import track

FORMAT = 1
HEAD_ROWS = 4096  # packed at a time, to bound memory; a multiple of the kernels' panel

logger = logging.getLogger("orchestra")


def packed_weights(
    checkpoint: Checkpoint, kernels: Kernels, cache_dir: Path
) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """The layers, and the head."""
    a, size = checkpoint.architecture, kernels.packed_size
    queries, keys = a.heads * a.head_dim, a.kv_heads * a.head_dim
    attention = size(queries + 2 * keys, a.hidden) + size(a.hidden, queries)
    layers = a.layers * (attention + size(2 * a.inner, a.hidden) + size(a.hidden, a.inner))
    packed = aligned_bytes(layers + size(a.vocabulary, a.hidden))
    path = _cache_path(checkpoint, cache_dir)
    if not _read(path, packed):
        filled = 0
        for projection in _projections(checkpoint):
            matrix = kernels.pack(projection)
            packed[filled : filled + len(matrix)] = matrix
            filled += len(matrix)
        _write(path, packed)
    return packed[:layers], packed[layers:]


def _projections(checkpoint: Checkpoint) -> Iterator[Projection]:
    for index in track(range(checkpoint.architecture.layers), "Packing weights, once"):
        layer = checkpoint.layer(index)
        inner = checkpoint.architecture.inner
        # Each panel gets 16 gate outputs and their 16 up outputs.
        order = np.arange(2 * inner).reshape(2, -1, 16).transpose(1, 0, 2).ravel()
        bias = layer.gate_up.bias
        gate_up = Projection(layer.gate_up.weight[order], None if bias is None else bias[order])
        yield from (layer.qkv, layer.output, gate_up, layer.down)
    head = checkpoint.head()
    for start in range(0, len(head), HEAD_ROWS):
        yield Projection(head[start : start + HEAD_ROWS].astype(np.float32))


def _cache_path(checkpoint: Checkpoint, cache_dir: Path) -> Path:
    """`<which files>-<which state of them>`, so that a new state can replace the old."""
    files = [file.resolve() for file in checkpoint.files]
    state = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    place, version = (
        hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        for facts in (files, (FORMAT, checkpoint.fingerprint, state))
    )
    return cache_dir / "weights" / f"{place}-{version}.int8"


def _read(path: Path, packed: NDArray[np.int8]) -> bool:
    try:
        with path.open("rb") as file:
            return file.readinto(packed.data) == len(packed) and not file.read(1)
    except OSError:
        return False


def _write(path: Path, packed: NDArray[np.int8]) -> None:
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for stale in path.parent.glob(f"{path.name.partition('-')[0]}-*.int8"):
            stale.unlink(missing_ok=True)
        with partial.open("wb") as file:
            file.write(packed.data)
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        logger.warning(
            "Could not keep the packed weights in %s (%s), so every start packs them again. "
            "Set ORCHESTRA_CACHE_DIR to a writable folder.",
            path.parent,
            error.strerror,
        )
