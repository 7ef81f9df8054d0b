"""A ModernBERT checkpoint: its dimensions and its weights."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local.architecture import SIZES
from orchestra_engine.local.checkpoint import Tensors, read_json
from orchestra_engine.local.passes import Floats

MATRICES = ("attn.Wqkv", "attn.Wo", "mlp.Wi", "mlp.Wo")
"""The names of a layer's matrices, in the order of the constants `QKV` to `DOWN`."""


class Backbone:
    def __init__(self, name: str) -> None:
        self.name, config = name, read_json(name, "config.json", required=True)
        _require_modernbert(name, config)
        self.layers, self.hidden, self.inner, self.heads, self.vocabulary, self.window = (
            int(config[key]) for key in SIZES
        )
        self.eps = float(config.get("norm_eps", 1e-5))
        self.window_radius = int(config.get("local_attention", 128)) // 2
        every, kinds = config.get("global_attn_every_n_layers", 3), config.get("layer_types")
        self.is_local = [
            kinds[index] == "sliding_attention" if kinds else index % every > 0
            for index in range(self.layers)
        ]
        rope = config.get("rope_parameters") or {}
        self._thetas = [
            rope.get(kind, {}).get("rope_theta") or config.get(key) or usual
            for kind, key, usual in (
                ("full_attention", "global_rope_theta", 160_000.0),
                ("sliding_attention", "local_rope_theta", 10_000.0),
            )
        ]
        self.tensors = Tensors(name)
        self._prefix = "model." * self.tensors.has("model.final_norm.weight")

    @cached_property
    def fingerprint(self) -> str:
        sample = self.tensors.first_rows("Wo.weight") + self.final_gain.tobytes()
        return hashlib.sha256(sample).hexdigest()[:16]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The shape, (outputs, inputs), of each of a layer's matrices."""
        hidden, inner = self.hidden, self.inner
        return [(3 * hidden, hidden), (hidden, hidden), (2 * inner, hidden), (hidden, inner)]

    def embedding(self) -> NDArray[np.float16]:
        name = f"{self._prefix}embeddings.tok_embeddings.weight"
        return self.tensors.floats(name, self.vocabulary, self.hidden).astype(np.float16)

    @cached_property
    def embedding_gain(self) -> Floats:
        return self._read("embeddings.norm", self.hidden)

    @cached_property
    def final_gain(self) -> Floats:
        return self._read("final_norm", self.hidden)

    def gains(self, index: int) -> Floats:
        """Returns a layer's norm weights before attention and before the MLP, [2, hidden].

        Layer 0 has no norm before attention, and gets ones.
        """
        mlp = self._read(f"layers.{index}.mlp_norm", self.hidden)
        first = self._read(f"layers.{index}.attn_norm", self.hidden) if index else np.ones_like(mlp)
        return np.stack([first, mlp])

    def matrices(self, index: int) -> list[Floats]:
        named = zip(MATRICES, self.shapes, strict=True)
        return [self._read(f"layers.{index}.{name}", *shape) for name, shape in named]

    def rope_tables(self) -> Floats:
        """Returns each position's RoPE cosines and then its sines, for global and local layers.

        The shape is [2, window, head_dim].
        """
        half = self.hidden // self.heads // 2
        frequencies = np.array(self._thetas)[:, None, None] ** (-np.arange(half) / half)
        angles = np.arange(self.window)[:, None] * frequencies
        return np.concatenate([np.cos(angles), np.sin(angles)], axis=2, dtype=np.float32)

    def _read(self, module: str, *shape: int) -> Floats:
        return self.tensors.floats(f"{self._prefix}{module}.weight", *shape)


def _require_modernbert(name: str, config: dict[str, Any]) -> None:
    is_plain = config.get("hidden_activation", "gelu") == "gelu" and not any(
        config.get(key) for key in ("attention_bias", "mlp_bias", "norm_bias")
    )
    if config.get("model_type") != "modernbert" or not is_plain:
        raise ModelLoadError(
            f"{name} is a {config.get('model_type')!r} model, and a skill's backbone must be a "
            "ModernBERT with GELU and no biases. Choose one, or leave the default."
        )
    for key in SIZES:
        if not isinstance(config.get(key), int) or config[key] < 1:
            raise ModelLoadError(
                f"The config.json of {name} has no valid {key}. Download it again."
            )
