"""ModernBERT in plain torch. Modules are named as in the checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional


def is_plain_modernbert(config: Mapping[str, Any]) -> bool:
    return (
        config.get("architectures") == ["ModernBertModel"]
        and config.get("hidden_activation") in ("gelu", "silu")
        and "global_rope_theta" in config
        and not any(config.get(f"{part}_bias") for part in ("attention", "mlp", "norm"))
    )


class ModernBert(nn.Module):
    def __init__(self, config: Mapping[str, Any], weights: Path) -> None:
        super().__init__()
        width = config["hidden_size"]
        self._head_width = width // config["num_attention_heads"]
        self._reach = config["local_attention"] // 2
        self._global_every = config["global_attn_every_n_layers"]
        self._thetas = (
            config["global_rope_theta"],
            config["local_rope_theta"] or config["global_rope_theta"],
        )
        tensors = load_file(weights)
        with torch.device("meta"):
            self.layers = nn.ModuleList(
                _Layer(config, is_first=index == 0) for index in range(config["num_hidden_layers"])
            )
            table = nn.Embedding.from_pretrained(torch.empty(config["vocab_size"], width))
            self.embeddings = nn.ModuleDict({"tok_embeddings": table, "norm": _norm(config)})
            self.final_norm = _norm(config)
        self.load_state_dict(tensors, assign=True)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
        """The last hidden states, [batch, tokens, width], in a tuple as transformers gives them."""
        x = self.embeddings["norm"](self.embeddings["tok_embeddings"](input_ids))
        positions = torch.arange(x.shape[1], device=x.device)
        distance = (positions[:, None] - positions).abs()
        # Padding attends to itself, so that no row of a window is empty.
        everywhere = attention_mask.bool()[:, None, None, :] | (distance == 0)
        views = [
            (torch.where(seen, 0.0, -torch.inf).to(x.dtype), *self._rotation(positions, theta))
            for seen, theta in zip(
                (everywhere, everywhere & (distance <= self._reach)), self._thetas, strict=True
            )
        ]
        for index, layer in enumerate(self.layers):
            x = layer(x, *views[index % self._global_every != 0])
        return (self.final_norm(x),)

    def _rotation(self, positions: Tensor, theta: float) -> tuple[Tensor, Tensor]:
        """Cosines and signed sines, [tokens, 1, 1, head width]."""
        steps = torch.arange(0, self._head_width, 2, device=positions.device) / self._head_width
        angles = (positions[:, None] * theta**-steps)[:, None, None]
        cos, sin = angles.cos(), angles.sin()
        dtype = self.final_norm.weight.dtype
        return torch.cat([cos, cos], -1).to(dtype), torch.cat([-sin, sin], -1).to(dtype)


class _Layer(nn.Module):
    def __init__(self, config: Mapping[str, Any], is_first: bool) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self._heads = config["num_attention_heads"]
        self._activation = getattr(functional, config["hidden_activation"])
        self.attn_norm = nn.Identity() if is_first else _norm(config)
        self.attn = nn.ModuleDict(
            {"Wqkv": nn.Linear(width, 3 * width, False), "Wo": nn.Linear(width, width, False)}
        )
        self.mlp_norm = _norm(config)
        self.mlp = nn.ModuleDict(
            {"Wi": nn.Linear(width, 2 * inner, False), "Wo": nn.Linear(inner, width, False)}
        )

    def forward(self, x: Tensor, mask: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        # [batch, tokens, query|key|value, heads, head width]
        qkv = self.attn["Wqkv"](self.attn_norm(x)).unflatten(-1, (3, self._heads, -1))
        qk = qkv[:, :, :2]
        qk = torch.addcmul(qk * cos, qk.roll(qk.shape[-1] // 2, -1), sin)
        query, key = qk.permute(2, 0, 3, 1, 4)
        value = qkv[:, :, 2].transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(query, key, value, mask)
        x = x + self.attn["Wo"](mixed.transpose(1, 2).flatten(2))
        hidden, gate = self.mlp["Wi"](self.mlp_norm(x)).chunk(2, dim=-1)
        output: Tensor = x + self.mlp["Wo"](self._activation(hidden.contiguous()) * gate)
        return output


def _norm(config: Mapping[str, Any]) -> nn.LayerNorm:
    return nn.LayerNorm(config["hidden_size"], config["norm_eps"], bias=False)
