"""A denoiser on disk: safetensors, whose metadata names its format and its backbone."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local.causal.denoiser import GATES
from orchestra_engine.local.causal.pointer import HEADS, RECENT
from orchestra_engine.local.causal.seeds import SEEDS
from orchestra_engine.local.checkpoint import Checkpoint
from orchestra_engine.settings import read_settings

FORMAT = "orchestra-denoiser/3"
EARLIER_FORMATS = ("orchestra-denoiser/1", "orchestra-denoiser/2")
SHIPPED = Path(__file__).parent / "denoisers"


def own_denoisers() -> Path:
    return read_settings().data_dir / "denoisers"


def find_denoiser(checkpoint: Checkpoint) -> Path | None:
    """Returns the newest denoiser that the user trained for this backbone, or the bundled one."""
    for folder in (own_denoisers(), SHIPPED):
        paths = sorted(folder.glob("*.safetensors"), key=lambda path: -path.stat().st_mtime)
        for path in paths:
            if _metadata(path).get("backbone_fingerprint") == checkpoint.fingerprint:
                return path
    return None


def read_denoiser(path: Path, checkpoint: Checkpoint) -> dict[str, NDArray[Any]]:
    metadata = _metadata(path)
    if metadata.get("format") not in (FORMAT, *EARLIER_FORMATS):
        raise ModelLoadError(
            f"{path} has the format {metadata.get('format')!r}, and this release reads {FORMAT!r}. "
            "Name a file made by `orchestra distill`, or upgrade Orchestra."
        )
    if metadata.get("backbone_fingerprint") != checkpoint.fingerprint:
        raise ModelLoadError(
            f"{path} was trained for {metadata.get('backbone')}, whose weights are not those of "
            f"{checkpoint.model}. Train one for it with `orchestra distill`."
        )
    tensors = {
        name: tensor.astype(np.float32) if tensor.dtype == np.float16 else tensor
        for name, tensor in load_file(path).items()
    }
    # Format 1 has no trail and format 2 no pointer, so the missing weights are set to zero.
    outputs = len(tensors["reduce.weight"]) + GATES
    for name, rows in (("kinds", SEEDS + 1), ("output.weight", outputs), ("output.bias", outputs)):
        tensor = tensors[name]
        missing = np.zeros((rows - len(tensor), *tensor.shape[1:]), np.float32)
        tensors[name] = np.concatenate([tensor, missing])
    tensors.setdefault("pointer_heads", np.zeros((HEADS, RECENT + 1), np.float32))
    return tensors


def write_denoiser(path: Path, tensors: Mapping[str, NDArray[Any]], checkpoint: Checkpoint) -> None:
    stored = {
        name: np.ascontiguousarray(tensor, np.float16 if tensor.dtype.kind == "f" else np.int32)
        for name, tensor in tensors.items()
    }
    metadata = {
        "format": FORMAT,
        "backbone": checkpoint.model,
        "backbone_fingerprint": checkpoint.fingerprint,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    save_file(stored, partial, metadata)
    partial.replace(path)


def _metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "np") as file:
            return file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise ModelLoadError(
            f"{path} is not a denoiser ({error}). Check the path, or remove the file."
        ) from error
