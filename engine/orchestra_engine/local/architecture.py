"""The dimensions and switches of a pre-norm decoder: RMSNorm, SwiGLU, grouped queries and RoPE."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestra_engine.errors import ModelLoadError
from orchestra_engine.local.passes import Floats

SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "vocab_size",
    "max_position_embeddings",
)


@dataclass(frozen=True)
class Multipliers:
    """Granite's multipliers, as factors on the weights of a Llama that gives the same logits."""

    query: float = 1.0
    residual: float = 1.0
    logits: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Architecture:
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    window: int
    eps: float
    rope: Mapping[str, Any]
    no_rope_layers: frozenset[int] = frozenset()
    """The indices of the layers that use no RoPE."""
    multipliers: Multipliers = Multipliers()

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Architecture:
        """Reads a config.json that has Llama's key names."""
        if (activation := config.get("hidden_act", "silu")) != "silu":
            raise ModelLoadError(f"hidden_act is {activation!r}. Choose a model that uses silu.")
        for key in SIZES:
            if not isinstance(config[key], int) or config[key] < 1:
                raise ModelLoadError(
                    f"{key} is {config[key]!r:.40} in config.json. Give a whole number above 0."
                )
        _refuse_hybrids(config)
        heads, window = config["num_attention_heads"], config["max_position_embeddings"]
        if config.get("sliding_window") and config.get("use_sliding_window", True):
            window = min(
                window, config["sliding_window"]
            )  # within this length, a sliding window changes nothing
        head_dim = config.get("head_dim") or config["hidden_size"] // heads
        # The embeddings are tied to the output matrix, so they stay as they are, and the rest of
        # the stream shrinks by their multiplier. No norm notices, once its epsilon has shrunk too.
        shrink = config.get("embedding_multiplier", 1)
        attention = config.get("attention_multiplier")
        return cls(
            layers=config["num_hidden_layers"],
            hidden=config["hidden_size"],
            inner=config.get("shared_intermediate_size") or config["intermediate_size"],
            heads=heads,
            kv_heads=config.get("num_key_value_heads") or heads,
            head_dim=head_dim,
            vocabulary=config["vocab_size"],
            window=window,
            eps=config["rms_norm_eps"] / shrink**2,
            rope={
                "rope_theta": config.get("rope_theta", 10_000.0),
                **(config.get("rope_scaling") or {}),
                **(config.get("rope_parameters") or {}),
            },
            no_rope_layers=_no_rope_layers(config),
            multipliers=Multipliers(
                query=attention * math.sqrt(head_dim) if attention else 1.0,
                residual=config.get("residual_multiplier", 1) / shrink,
                logits=1 / config.get("logits_scaling", 1),
            ),
        )

    @property
    def taps(self) -> tuple[int, int, int]:
        """The layers whose hidden states a denoiser reads."""
        return math.ceil(self.layers / 2), math.ceil(self.layers * 0.8), self.layers

    @property
    def cache_values_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.head_dim

    @property
    def layer_parameters(self) -> int:
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        return self.layers * self.hidden * (attention + 3 * self.inner)

    @property
    def parameters(self) -> int:
        return self.layer_parameters + self.vocabulary * self.hidden

    def rope_table(self) -> Floats:
        """Returns each position's RoPE cosines and then its sines, [window, head_dim]."""
        frequencies, scale = _rope_frequencies(self.rope, self.head_dim)
        angles = np.outer(np.arange(self.window, dtype=np.float32), frequencies.astype(np.float32))
        table: Floats = np.concatenate([np.cos(angles), np.sin(angles)], axis=1) * np.float32(scale)
        return table


def _refuse_hybrids(config: Mapping[str, Any]) -> None:
    if config.get("model_type") != "granitemoehybrid":
        return
    kinds = config.get("layer_types") or ["mamba"]
    other = sum(kind not in ("attention", "full_attention") for kind in kinds)
    if other or config.get("num_local_experts"):
        found = "Mamba layers" if other else f"{config['num_local_experts']} experts"
        raise ModelLoadError(
            f"This Granite has {found}, and only dense attention layers are supported. Choose one "
            "without -h- in its name, such as ibm-granite/granite-4.0-1b."
        )


def _no_rope_layers(config: Mapping[str, Any]) -> frozenset[int]:
    layers = range(config["num_hidden_layers"])
    if config.get("model_type") == "granitemoehybrid":
        return frozenset(() if config.get("position_embedding_type") == "rope" else layers)
    turned = config.get("no_rope_layers")  # despite its name, 1 marks a layer that has RoPE
    if turned is None and config.get("model_type") == "smollm3":
        turned = [(index + 1) % config.get("no_rope_layer_interval", 4) for index in layers]
    return frozenset(index for index, flag in enumerate(turned or ()) if not flag)


def _rope_frequencies(rope: Mapping[str, Any], head_dim: int) -> tuple[Any, float]:
    theta, pairs = rope["rope_theta"], np.arange(head_dim // 2)
    plain = theta ** (-2.0 * pairs / head_dim)
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind == "default":
        return plain, 1.0
    if kind not in ("linear", "llama3", "yarn"):
        raise ModelLoadError(
            f"The RoPE type is {kind!r}. Choose a model with default, linear, llama3 or yarn."
        )
    factor, scale = rope["factor"], 1.0
    slowed: Any = 1.0  # the share of each frequency that is divided by the factor
    if kind == "llama3":
        turns = rope["original_max_position_embeddings"] * plain / math.tau
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        slowed = 1 - np.clip((turns - low) / (high - low), 0, 1)
    elif kind == "yarn":
        length = rope["original_max_position_embeddings"]
        fast, slow = (
            head_dim * math.log(length / (turns * math.tau)) / (2 * math.log(theta))
            for turns in (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1)
        )
        low, high = max(math.floor(fast), 0), min(math.ceil(slow), head_dim - 1)
        slowed = np.clip((pairs - low) / max(high - low, 1e-3), 0, 1)
        growth = 0.1 * math.log(max(factor, 1))
        scale = 1 + growth
        if rope.get("mscale") and rope.get("mscale_all_dim"):
            scale = (1 + growth * rope["mscale"]) / (1 + growth * rope["mscale_all_dim"])
        scale = rope.get("attention_factor") or scale
    return plain * (1 - slowed + slowed / factor), scale
