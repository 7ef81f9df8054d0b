"""LoRA adapters in PEFT's layout: adapter_config.json and adapter_model.safetensors."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.hub import require_file
from orchestra_engine.local.adapter import MAX_RANK, Adapter, Update
from orchestra_engine.local.checkpoint import Checkpoint, Module, read_json

KEPT_ADAPTERS = 32
PREFIX = "base_model.model."
UNSUPPORTED = (
    "use_dora",
    "rank_pattern",
    "alpha_pattern",
    "fan_in_fan_out",
    "alora_invocation_tokens",
)


class Adapters:
    """A cache of one backbone's adapters. Each is read once, and again if its file changes."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._cached = lru_cache(KEPT_ADAPTERS)(self._read)

    def get(self, name: str) -> Adapter:
        path = require_file(name, "adapter_model.safetensors")
        return self._cached(name, path.resolve(), path.stat().st_mtime_ns)

    def _read(self, name: str, path: Path, _changed: int) -> Adapter:
        scale = _scale(name, read_json(name, "adapter_config.json", required=True))
        try:
            tensors = load_file(path)
            with safe_open(path, "np") as file:
                facts = file.metadata() or {}
        except (SafetensorError, OSError) as error:
            raise ModelLoadError(f"{path} is damaged ({error}). Copy it again.") from error
        checkpoint = self._checkpoint
        if facts.get("fingerprint", checkpoint.fingerprint) != checkpoint.fingerprint:
            raise ModelLoadError(
                f"The adapter {name} was trained on {facts.get('backbone')}, and "
                f"{checkpoint.model} has other weights. Use that model, or teach this one."
            )
        try:
            layers = [
                [_update(modules, tensors, scale) for modules in checkpoint.modules(index)]
                for index in range(checkpoint.architecture.layers)
            ]
            if tensors:
                raise KeyError(min(tensors))
        except KeyError as error:
            raise ModelLoadError(
                f"The adapter {name} does not fit {checkpoint.model}, at {error.args[0]}. Use the "
                "model that it was trained on; only its layers' matrices may be adapted."
            ) from error
        digest = hashlib.sha256(path.read_bytes() + repr(scale).encode()).digest()
        return Adapter(digest, layers)


def write_adapter(folder: Path, checkpoint: Checkpoint, updates: Mapping[Module, Update]) -> None:
    """Writes an adapter to `folder`, in PEFT's layout.

    `updates` apply to the modules as loaded, with each `Module.factor` folded in. The factor is
    divided out again in the file.
    """
    rank = len(next(iter(updates.values())).down)
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": checkpoint.model,
        "r": rank,
        "lora_alpha": rank,
        "bias": "none",
        "target_modules": sorted({module.name.rpartition(".")[2] for module in updates}),
    }
    tensors = {
        f"{PREFIX}{module.name}.lora_{side}.weight": matrix.astype(ml_dtypes.bfloat16)
        for module, (down, up) in updates.items()
        for side, matrix in (("A", down), ("B", up / module.factor))
    }
    facts = {"format": "pt", "backbone": checkpoint.model, "fingerprint": checkpoint.fingerprint}
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n", "utf-8")
    save_file(tensors, folder / "adapter.partial", facts)
    (folder / "adapter.partial").replace(folder / "adapter_model.safetensors")


def _scale(name: str, config: Mapping[str, Any]) -> float:
    rank, alpha = config.get("r"), config.get("lora_alpha")
    if used := [key for key in UNSUPPORTED if config.get(key)]:
        raise ModelLoadError(f"The adapter {name} sets {used[0]}. Give a plain LoRA adapter.")
    if not (isinstance(rank, int) and 1 <= rank <= MAX_RANK and isinstance(alpha, int | float)):
        raise ModelLoadError(
            f"The adapter {name} has r = {rank!r:.20} and lora_alpha = {alpha!r:.20}. Give a LoRA "
            f"adapter of rank 1 to {MAX_RANK}."
        )
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def _update(modules: list[Module], tensors: dict[str, NDArray[Any]], scale: float) -> Update:
    """Removes the modules' tensors from `tensors`, and joins them as a block-diagonal update."""
    total, first = sum(module.outputs for module in modules), 0
    downs = [np.empty((0, modules[0].inputs), np.float32)]
    ups = [np.empty((total, 0), np.float32)]
    for module in modules:
        key = f"{PREFIX}{module.name}.lora_"
        if f"{key}A.weight" in tensors:
            down, up = (tensors.pop(f"{key}{side}.weight").astype(np.float32) for side in "AB")
            rank = len(down)
            if (down.shape, up.shape) != ((rank, module.inputs), (module.outputs, rank)):
                raise KeyError(module.name)
            downs.append(down)
            margins = (first, total - first - module.outputs), (0, 0)
            ups.append(np.pad(up * np.float32(scale * module.factor), margins))
        first += module.outputs
    return Update(np.concatenate(downs), np.concatenate(ups, axis=1))
