"""DeBERTa-v3 as a classifier of text pairs, without the repeated work of the reference code.

Disentangled attention (He et al., 2021) adds two terms to each score: the query against a key for
the distance between the two tokens, and the key against a query for that distance. Those depend
on the weights alone, so they are projected once here, and not in every layer of every pass.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

_SUPPORTED = {
    "architectures": ["DebertaV2ForSequenceClassification"],
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "type_vocab_size": 0,
    "hidden_act": "gelu",
    "pooler_hidden_act": "gelu",
}


def is_deberta_classifier(config: Mapping[str, Any]) -> bool:
    return (
        all(config.get(key) == value for key, value in _SUPPORTED.items())
        and config.get("pos_att_type") in (["c2p", "p2c"], ["p2c", "c2p"])
        and config.get("position_buckets", -1) > 0
        and not config.get("conv_kernel_size")
        and config.get("embedding_size", config["hidden_size"]) == config["hidden_size"]
    )


class DebertaClassifier(nn.Module):
    @torch.no_grad()
    def __init__(self, config: Mapping[str, Any], weights: Path) -> None:
        super().__init__()
        self._buckets: int = config["position_buckets"]
        reach = config.get("max_relative_positions", -1)
        self._reach: int = reach if reach > 0 else config["max_position_embeddings"]
        checkpoint = _Checkpoint(weights, config["layer_norm_eps"])
        self.embeddings = nn.Sequential(
            nn.Embedding.from_pretrained(checkpoint.tensors["embeddings.word_embeddings.weight"]),
            checkpoint.norm("embeddings.LayerNorm"),
        )
        table = checkpoint.tensors["encoder.rel_embeddings.weight"].float()
        distances = checkpoint.norm("encoder.LayerNorm").float()(table)
        self.layers = nn.ModuleList(
            _Layer(checkpoint, f"encoder.layer.{index}", config["num_attention_heads"], distances)
            for index in range(config["num_hidden_layers"])
        )
        self.head = nn.Sequential(
            checkpoint.linear("pooler.dense"), nn.GELU(), checkpoint.linear("classifier")
        )

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
        """The logits, [batch, labels], in a tuple as transformers gives them."""
        states = self.embeddings(input_ids)
        rows = self._distance_rows(input_ids.shape[1]).to(states.device)
        padding = torch.where(attention_mask[:, None, None, :] > 0, 0, -torch.inf).to(states.dtype)
        for layer in self.layers:
            states = layer(states, rows, padding, first_only=layer is self.layers[-1])
        return (self.head(states[:, 0]),)

    def _distance_rows(self, length: int) -> Tensor:
        """The table's row for each distance from 1 - length to length - 1. Far ones share rows."""
        distance = torch.arange(1 - length, length)
        near = self._buckets // 2
        spread = torch.log(distance.abs().clamp(min=near) / near)
        far = torch.ceil(spread / torch.log(torch.tensor((self._reach - 1) / near)) * (near - 1))
        bucket = torch.where(distance.abs() <= near, distance, (far + near) * distance.sign())
        return (bucket.long() + self._buckets).clamp(0, 2 * self._buckets - 1)


class _Checkpoint:
    def __init__(self, file: Path, epsilon: float) -> None:
        self.tensors = {name.removeprefix("deberta."): t for name, t in load_file(file).items()}
        self._epsilon = epsilon

    def linear(self, name: str) -> nn.Module:
        outputs, inputs = self.tensors[f"{name}.weight"].shape
        return self._fill(nn.Linear(inputs, outputs, device="meta"), name)

    def norm(self, name: str) -> nn.Module:
        width = len(self.tensors[f"{name}.weight"])
        return self._fill(nn.LayerNorm(width, self._epsilon, device="meta"), name)

    def _fill(self, module: nn.Module, name: str) -> nn.Module:
        parts = {part: self.tensors[f"{name}.{part}"] for part in ("weight", "bias")}
        module.load_state_dict(parts, assign=True)
        return module


class _Layer(nn.Module):
    distance_queries: Tensor
    distance_keys: Tensor

    def __init__(self, checkpoint: _Checkpoint, name: str, heads: int, distances: Tensor) -> None:
        super().__init__()
        self._heads = heads
        self.query = checkpoint.linear(f"{name}.attention.self.query_proj").float()
        self.key = checkpoint.linear(f"{name}.attention.self.key_proj").float()
        self.value = checkpoint.linear(f"{name}.attention.self.value_proj")
        self.mix = checkpoint.linear(f"{name}.attention.output.dense")
        self.attention_norm = checkpoint.norm(f"{name}.attention.output.LayerNorm")
        self.up = checkpoint.linear(f"{name}.intermediate.dense")
        self.down = checkpoint.linear(f"{name}.output.dense")
        self.norm = checkpoint.norm(f"{name}.output.LayerNorm")
        self.register_buffer("distance_queries", self._split(self.query(distances[None])))
        self.register_buffer("distance_keys", self._split(self.key(distances[None])))

    def forward(self, states: Tensor, rows: Tensor, padding: Tensor, first_only: bool) -> Tensor:
        query, key, value = (self._split(f(states)) for f in (self.query, self.key, self.value))
        scale = 1 / math.sqrt(3 * query.shape[-1])
        to_keys = _by_pair(query @ self.distance_keys.index_select(2, rows.flip(0)).mT)
        to_queries = _by_pair(key @ self.distance_queries.index_select(2, rows).mT).mT
        bias = torch.add(padding, to_keys + to_queries, alpha=scale).contiguous()
        mixed = functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
        mixed = mixed.transpose(1, 2).flatten(2)
        if first_only:  # nothing reads the last layer's other tokens
            states, mixed = states[:, :1], mixed[:, :1].contiguous()
        states = self.attention_norm(self.mix(mixed) + states)
        output: Tensor = self.norm(self.down(functional.gelu(self.up(states))) + states)
        return output

    def _split(self, states: Tensor) -> Tensor:
        """[batch, tokens, width] to [batch, heads, tokens, head width]."""
        return states.view(*states.shape[:2], self._heads, -1).transpose(1, 2)


def _by_pair(scores: Tensor) -> Tensor:
    """A view [batch, heads, n, n] of [batch, heads, n, 2n - 1]: at [i, j], [i, n - 1 + j - i]."""
    scores = scores.contiguous()
    batch, heads, length, width = scores.shape
    strides = (scores.stride(0), scores.stride(1), width - 1, 1)
    return scores.as_strided((batch, heads, length, length), strides, length - 1)
