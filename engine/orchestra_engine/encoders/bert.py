"""BERT and MPNet embedders in plain torch, with query, key and value in one matrix."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

# What each family calls a layer's query, key, value, attention output, and the norm after them.
_ATTENTION_NAMES = {
    "bert": ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"),
    "mpnet": ("attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"),
}
_MPNET_FIRST_POSITION = 2
_MPNET_REACH = 128


def is_bert_embedder(config: Mapping[str, Any]) -> bool:
    return (
        config.get("architectures") in (["BertModel"], ["MPNetModel"], ["MPNetForMaskedLM"])
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
    )


class Bert(nn.Module):
    def __init__(self, config: Mapping[str, Any], weights: Path) -> None:
        super().__init__()
        tensors = load_file(weights)

        def linear(*names: str) -> nn.Linear:
            layer = nn.Linear(1, 1)
            layer.weight = nn.Parameter(torch.cat([tensors[f"{name}.weight"] for name in names]))
            layer.bias = nn.Parameter(torch.cat([tensors[f"{name}.bias"] for name in names]))
            return layer

        def norm(name: str) -> nn.LayerNorm:
            layer = nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])
            layer.load_state_dict({key: tensors[f"{name}.{key}"] for key in ("weight", "bias")})
            return layer

        def block(prefix: str) -> nn.ModuleDict:
            names = _ATTENTION_NAMES[config["model_type"]]
            *qkv, out, out_norm = (f"{prefix}.attention.{name}" for name in names)
            parts = {
                "qkv": linear(*qkv),
                "out": linear(out),
                "out_norm": norm(out_norm),
                "up": linear(f"{prefix}.intermediate.dense"),
                "down": linear(f"{prefix}.output.dense"),
                "down_norm": norm(f"{prefix}.output.LayerNorm"),
            }
            return nn.ModuleDict(parts)

        self._heads = config["num_attention_heads"]
        self.words = nn.Parameter(tensors["embeddings.word_embeddings.weight"])
        positions = tensors["embeddings.position_embeddings.weight"]
        self.distance_bias: nn.Parameter | None = None
        if config["model_type"] == "mpnet":
            self.positions = nn.Parameter(positions[_MPNET_FIRST_POSITION:])
            self.distance_bias = nn.Parameter(tensors["encoder.relative_attention_bias.weight"])
        else:  # a single text is all of the first segment
            segment = tensors["embeddings.token_type_embeddings.weight"][0]
            self.positions = nn.Parameter(positions + segment)
        self.norm = norm("embeddings.LayerNorm")
        self.layers = nn.ModuleList(
            block(f"encoder.layer.{index}") for index in range(config["num_hidden_layers"])
        )

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
        """The last hidden states, [batch, tokens, width], in a tuple as transformers gives them."""
        length = input_ids.shape[1]
        x = self.norm(self.words[input_ids] + self.positions[:length])
        mask = attention_mask.to(x.dtype).log()[:, None, None, :]
        if self.distance_bias is not None:
            buckets = _distance_buckets(length, len(self.distance_bias)).to(x.device)
            mask = mask + self.distance_bias[buckets].permute(2, 0, 1)
        layer: Any
        for layer in self.layers:
            # [query|key|value, batch, heads, tokens, head width]
            qkv = layer.qkv(x).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
            mixed = functional.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], mask)
            x = layer.out_norm(x + layer.out(mixed.transpose(1, 2).flatten(2)))
            x = layer.down_norm(x + layer.down(functional.gelu(layer.up(x))))
        return (x,)


def _distance_buckets(length: int, count: int) -> Tensor:
    """T5's buckets, [query, key]: half for each direction, exact when near and then logarithmic."""
    offset = torch.arange(length) - torch.arange(length)[:, None]
    distance, near = offset.abs(), count // 4
    far = (distance.clamp(min=near) / near).log() / math.log(_MPNET_REACH / near) * near
    bucket = torch.where(distance < near, distance, (near + far.long()).clamp(max=2 * near - 1))
    return bucket + (offset > 0) * (count // 2)
