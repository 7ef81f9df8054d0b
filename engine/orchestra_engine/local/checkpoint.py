"""A checkpoint's JSON files and weights, under Llama's tensor names."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes  # noqa: F401  (importing it teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.hub import find_file, require_file
from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.passes import Floats

EMBEDDING = "model.embed_tokens.weight"


def read_json(model: str, filename: str, *, required: bool = False) -> dict[str, Any]:
    """One of a model's JSON files; empty if it is optional and absent."""
    path = require_file(model, filename) if required else find_file(model, filename)
    try:
        content = json.loads(path.read_bytes()) if path else {}
    except (ValueError, RecursionError) as error:
        raise ModelLoadError(f"{path} is not JSON ({error}). Download it again.") from error
    if not isinstance(content, dict):
        raise ModelLoadError(f"{path} is not a JSON object. Download it again.")
    return content


@dataclass(frozen=True)
class Projection:
    weight: Floats
    """[outputs, inputs]"""
    bias: Floats | None = None


@dataclass(frozen=True, kw_only=True)
class Layer:
    qkv: Projection
    output: Projection
    gate_up: Projection
    down: Projection


class Checkpoint:
    """`stored_name` turns a Llama tensor name into this checkpoint's."""

    def __init__(
        self, model: str, architecture: Architecture, stored_name: Callable[[str], str] = str
    ) -> None:
        self.model, self.architecture, self._stored_name = model, architecture, stored_name
        whole = find_file(model, "model.safetensors")
        index = {} if whole else read_json(model, "model.safetensors.index.json")
        shards = sorted(set(index.get("weight_map", {}).values())) or ["model.safetensors"]
        self.files = [require_file(model, shard) for shard in shards]
        self._homes = {}
        for path in self.files:
            try:
                with safe_open(path, "np") as file:
                    self._homes.update(dict.fromkeys(file.keys(), path))
            except (SafetensorError, OSError) as error:
                raise ModelLoadError(f"{path} is damaged ({error}). Download it again.") from error

    def has(self, name: str) -> bool:
        return self._stored_name(name) in self._homes

    @property
    def qk_norm(self) -> bool:
        return self.has("model.layers.0.self_attn.q_norm.weight")

    def embedding(self) -> NDArray[Any]:
        """[vocabulary, hidden], in the precision that it is stored in."""
        return self._read(EMBEDDING, self.architecture.vocabulary, self.architecture.hidden)

    def head(self) -> NDArray[Any]:
        name = "lm_head.weight" if self.has("lm_head.weight") else EMBEDDING
        return self._read(name, self.architecture.vocabulary, self.architecture.hidden)

    def final_gain(self) -> Floats:
        return self._read("model.norm.weight", self.architecture.hidden).astype(np.float32)

    def gains(self, index: int) -> list[Floats]:
        """A layer's norm weights: attention, MLP, and q and k (ones where it has none)."""
        a, prefix = self.architecture, f"model.layers.{index}"
        gains = [
            self._read(f"{prefix}.{name}_layernorm.weight", a.hidden)
            for name in ("input", "post_attention")
        ] + [
            self._read(f"{prefix}.self_attn.{name}_norm.weight", a.head_dim)
            if self.qk_norm
            else np.ones(a.head_dim)
            for name in "qk"
        ]
        return [gain.astype(np.float32) for gain in gains]

    def layer(self, index: int) -> Layer:
        a = self.architecture
        attention, mlp = f"model.layers.{index}.self_attn", f"model.layers.{index}.mlp"
        queries, keys = a.heads * a.head_dim, a.kv_heads * a.head_dim
        return Layer(
            qkv=self._stack(attention, a.hidden, q_proj=queries, k_proj=keys, v_proj=keys),
            output=self._stack(attention, queries, o_proj=a.hidden),
            gate_up=self._stack(mlp, a.hidden, gate_proj=a.inner, up_proj=a.inner),
            down=self._stack(mlp, a.inner, down_proj=a.hidden),
        )

    @cached_property
    def fingerprint(self) -> str:
        """Tells these weights from a fine-tune's, by a sample of every matrix."""
        digest = hashlib.sha256()
        for name in sorted(self._homes):
            if name.endswith("proj.weight"):
                with safe_open(self._homes[name], "np") as file:
                    digest.update(file.get_slice(name)[:1].astype(np.float32).tobytes())
        digest.update(self.final_gain().tobytes())
        return digest.hexdigest()[:16]

    def _stack(self, prefix: str, width: int, **outputs: int) -> Projection:
        parts = [(f"{prefix}.{name}", count) for name, count in outputs.items()]
        weights = [self._read(f"{name}.weight", count, width) for name, count in parts]
        biased = self.has(f"{parts[0][0]}.bias")
        biases = [self._read(f"{name}.bias", count) for name, count in parts if biased]
        return Projection(
            np.concatenate(weights, dtype=np.float32),
            np.concatenate(biases, dtype=np.float32) if biased else None,
        )

    def _read(self, name: str, *shape: int) -> NDArray[Any]:
        stored = self._stored_name(name)
        if stored not in self._homes:
            raise ModelLoadError(
                f"{self.model} has no tensor {stored}. Choose an unquantised checkpoint."
            )
        with safe_open(self._homes[stored], "np") as file:
            found = file.get_slice(stored)
            if found.get_dtype() not in ("F32", "F16", "BF16") or tuple(found.get_shape()) != shape:
                raise ModelLoadError(
                    f"{stored} of {self.model} is {found.get_dtype()} {found.get_shape()}, and its "
                    f"config.json implies floats {list(shape)}. Choose an unquantised checkpoint."
                )
            tensor: NDArray[Any] = file.get_tensor(stored)
        return tensor
