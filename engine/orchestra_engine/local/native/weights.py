"""Keeps a checkpoint's packed weights on disk, so that it is packed only once."""

from __future__ import annotations

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.native.packing import PackedWeights

FORMAT = 4

logger = logging.getLogger("orchestra")


def packed_weights(checkpoint: Checkpoint, kernels: Kernels, cache_dir: Path) -> PackedWeights:
    weights = PackedWeights(checkpoint, kernels)
    path = cache_path(checkpoint.files, checkpoint.fingerprint, kernels, cache_dir)
    fill_once(weights.block, weights.fill, path)
    return weights


def fill_once(block: NDArray[np.int8], fill: Callable[[], None], path: Path) -> None:
    if not _read(path, block):
        fill()
        _write(path, block)


def cache_path(files: Sequence[Path], fingerprint: str, kernels: Kernels, cache_dir: Path) -> Path:
    """Returns the path of the cached packed weights.

    The name joins a hash of the files' paths with a hash of their state, so that a new version can
    find and replace the old.
    """
    files = [file.resolve() for file in files]
    state = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    place, version = (
        hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        for facts in ((files, kernels.instruction_set), (FORMAT, fingerprint, state))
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
