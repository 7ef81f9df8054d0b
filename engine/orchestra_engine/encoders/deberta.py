"""DeBERTa-v3 as a classifier of text pairs, without the repeated work of the reference code.

Disentangled attention (He et al., 2021) adds two terms to each score: the query against a key for
the distance between the two tokens, and the key against a query for that distance. Those depend
on the weights alone, so they are projected once here, and not in every layer of every pass.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_SUPPORTED = {
    "model_type": "deberta-v2",
    "relative_attention": True,
    "share_att_key": True,
    "position_biased_input": False,
    "norm_rel_ebd": "layer_norm",
    "type_vocab_size": 0,
    "hidden_act": "gelu",
    "pooler_hidden_act": "gelu",
}


def supports(config: Mapping[str, Any]) -> bool:
    return (
        all(config.get(key) == value for key, value in _SUPPORTED.items())
        and set(config.get("pos_att_type") or ()) == {"c2p", "p2c"}
        and config.get("position_buckets", -1) > 0
        and not config.get("conv_kernel_size")
        and config.get("embedding_size", config["hidden_size"]) == config["hidden_size"]
    )


class DebertaClassifier:
    @torch.inference_mode()
    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self._weights = {name.removeprefix("deberta."): value for name, value in weights.items()}
        self._heads: int = config["num_attention_heads"]
        self._epsilon: float = config["layer_norm_eps"]
        self._buckets: int = config["position_buckets"]
        reach = config.get("max_relative_positions", -1)
        self._reach: int = reach if reach > 0 else config["max_position_embeddings"]
        self._layers = [f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])]
        table = self._norm("encoder.LayerNorm", self._weights["encoder.rel_embeddings.weight"])
        self._distance_queries = [self._project(at, "query", table[None]) for at in self._layers]
        self._distance_keys = [self._project(at, "key", table[None]) for at in self._layers]

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """[batch, tokens] twice, to [batch, labels]."""
        states = self._weights["embeddings.word_embeddings.weight"][input_ids]
        states = self._norm("embeddings.LayerNorm", states)
        rows = self._distance_rows(input_ids.shape[1]).to(states.device)
        padding = (1 - attention_mask[:, None, None, :]).to(states.dtype) * -1e30
        for index, layer in enumerate(self._layers):
            attended = self._attend(index, states, rows, padding)
            if layer == self._layers[-1]:  # only the first token is classified
                states, attended = states[:, :1], attended[:, :1]
            states = self._add(f"{layer}.attention.output", attended, states)
            inner = functional.gelu(self._linear(f"{layer}.intermediate.dense", states))
            states = self._add(f"{layer}.output", inner, states)
        pooled = functional.gelu(self._linear("pooler.dense", states[:, 0]))
        return self._linear("classifier", pooled)

    def _attend(self, index: int, states: Tensor, rows: Tensor, padding: Tensor) -> Tensor:
        query, key, value = (
            self._project(self._layers[index], role, states) for role in ("query", "key", "value")
        )
        scale = 1 / math.sqrt(3 * query.shape[-1])
        to_keys = _by_pair(query @ self._distance_keys[index][:, :, rows.flip(0)].mT)
        to_queries = _by_pair(key @ self._distance_queries[index][:, :, rows].mT).mT
        bias = torch.add(padding, to_keys + to_queries, alpha=scale)
        mixed = functional.scaled_dot_product_attention(query, key, value, bias, scale=scale)
        return mixed.transpose(1, 2).flatten(2)

    def _distance_rows(self, length: int) -> Tensor:
        """The table's row for each distance from 1 - length to length - 1. Far ones share rows."""
        distance = torch.arange(1 - length, length)
        near = self._buckets // 2
        spread = torch.log(distance.abs().clamp(min=near) / near)
        far = torch.ceil(spread / torch.log(torch.tensor((self._reach - 1) / near)) * (near - 1))
        bucket = torch.where(distance.abs() <= near, distance, (far + near) * distance.sign())
        return (bucket.long() + self._buckets).clamp(0, 2 * self._buckets - 1)

    def _project(self, layer: str, role: str, states: Tensor) -> Tensor:
        """[batch, tokens, width] to [batch, heads, tokens, head width]."""
        projected = self._linear(f"{layer}.attention.self.{role}_proj", states)
        return projected.unflatten(-1, (self._heads, -1)).transpose(1, 2)

    def _add(self, name: str, update: Tensor, states: Tensor) -> Tensor:
        return self._norm(f"{name}.LayerNorm", self._linear(f"{name}.dense", update) + states)

    def _linear(self, name: str, states: Tensor) -> Tensor:
        return functional.linear(states, *self._weight_and_bias(name))

    def _norm(self, name: str, states: Tensor) -> Tensor:
        weight, bias = self._weight_and_bias(name)
        return functional.layer_norm(states, weight.shape, weight, bias, self._epsilon)

    def _weight_and_bias(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]


def _by_pair(scores: Tensor) -> Tensor:
    """A view [batch, heads, n, n] of [batch, heads, n, 2n - 1]: at [i, j], [i, n - 1 + j - i]."""
    scores = scores.contiguous()
    batch, heads, length, width = scores.shape
    strides = (scores.stride(0), scores.stride(1), width - 1, 1)
    return scores.as_strided((batch, heads, length, length), strides, length - 1)
