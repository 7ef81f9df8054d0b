"""The denoiser's network, for inference: a small bidirectional transformer over a few slots.

It runs on the host, whatever device the backbone is on. `training/drafter/network.py` has the same
network in torch, for training.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestra_engine.local.causal.pointer import POINTER_GATES, RECENT
from orchestra_engine.local.causal.seeds import SEEDS, NgramIndex
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.passes import Floats

SLOTS = 4
MAX_DISTANCE = 8
HEAD_DIM = 64
NOISE = -1
"""Stands for a masked slot, or a missing seed. Its embedding is zero."""
MEMORY_SPANS = (48.0, 768.0)
"""The boost for a recently seen token decays over these spans: one short, and one long."""
TRAIL = 16
GATE_COUNTS = (len(MEMORY_SPANS), 1, 1, SEEDS, TRAIL, POINTER_GATES)
"""How many gates the network outputs for each kind of logit boost.

In order, they boost: tokens already seen, tokens off the shortlist, "none of these", each seed's
token, each token of the trail (see `NgramIndex.trail`), and each offset around the positions that
the pointer attends to.
"""
GATES = sum(GATE_COUNTS)


@dataclass(frozen=True)
class CopyFeatures:
    """Features from n-gram matches in the text, for predicting the slots that follow it."""

    recent: list[int]
    seeds: list[list[int]]
    """The tokens that each seed would copy, [SEEDS, SLOTS]."""
    kinds: list[int]
    """The kind of each seed, and then that of the trail."""
    trail: list[int]

    @classmethod
    def of(cls, text: NgramIndex) -> CopyFeatures:
        seeds = text.seeds()
        missing, (trail, trail_kind) = SEEDS - len(seeds), text.trail(TRAIL)
        return cls(
            ([NOISE] * RECENT + text.tokens[-RECENT:])[-RECENT:],
            [text.copy(seed, SLOTS) for seed in seeds] + [[NOISE] * SLOTS] * missing,
            [text.kind(seed) for seed in seeds] + [0] * missing + [trail_kind],
            trail + [NOISE] * (TRAIL - len(trail)),
        )


class Denoiser:
    def __init__(
        self, tensors: Mapping[str, NDArray[Any]], embedding: NDArray[Any], kernels: Kernels | None
    ) -> None:
        def linear(weight: Floats, bias: Floats | None) -> Callable[[Floats], Floats]:
            if kernels:
                return partial(
                    kernels.multiply, kernels.pack(Projection(weight, bias)), len(weight)
                )
            return lambda rows: rows @ weight.T + (0 if bias is None else bias)

        def layer(name: str) -> Callable[[Floats], Floats]:
            return linear(tensors[f"{name}.weight"], tensors.get(f"{name}.bias"))

        self._tensors, self._embedding = tensors, embedding
        self.width: int = len(tensors["reduce.weight"])
        self._reduce, self._states, self._recent, self._output = map(
            layer, ("reduce", "states", "recent", "output")
        )
        depth = sum(name.endswith(".qkv.weight") for name in tensors)
        self._blocks = [
            [layer(f"blocks.{index}.{name}") for name in ("qkv", "mix", "up", "down")]
            for index in range(depth)
        ]
        # Rows are made as tokens turn up. The last one, for NOISE, stays zero.
        self._table = np.zeros((len(embedding) + 1, self.width), np.float32)
        self._known = {NOISE}
        self.shortlist: NDArray[np.int32] = tensors["shortlist"]
        self.pointer_heads: Floats = tensors["pointer_heads"]
        self.columns = {token: column for column, token in enumerate(self.shortlist.tolist())}
        self.score_shortlist = linear(self.embed(list(self.columns)), tensors["shortlist_bias"])

    def embed(self, tokens: Sequence[int]) -> Floats:
        """Returns the backbone's embeddings of `tokens`, projected to the denoiser's width.

        `predict` takes only tokens that have been embedded here.
        """
        if new := list(set(tokens) - self._known):
            self._table[new] = _rms_norm(self._reduce(self._embedding[new].astype(np.float32)))
            self._known.update(new)
        return self._table.take(tokens, axis=0)

    def condition(self, states: Floats) -> Floats:
        """Projects the backbone's hidden states, [canvases, taps, hidden], to [canvases, width]."""
        flat = _rms_norm(states).reshape(len(states), -1)
        return self._states((flat - self._tensors["state_mean"]) / self._tensors["state_spread"])

    def predict(
        self,
        conditions: Floats,
        distances: Sequence[int],
        copy_features: Sequence[CopyFeatures],
        settled: Sequence[Sequence[int]],
    ) -> Floats:
        """Returns each slot's query against the token embeddings, followed by its gates.

        The shape is [canvases, SLOTS, width + GATES]. A distance is how many tokens lie between the
        token that the hidden states predicted and the first slot.
        """
        count, weights, table = len(copy_features), self._tensors, self._table
        recent = table.take([each.recent for each in copy_features], axis=0).reshape(count, -1)
        shared = (
            conditions + self._recent(recent) + weights["distance"].take(distances, 0, mode="clip")
        )
        shared += weights["kinds"][
            np.arange(SEEDS + 1), [each.kinds for each in copy_features]
        ].sum(axis=1)
        given = table.take(
            [[*c.seeds, own] for c, own in zip(copy_features, settled, strict=True)], axis=0
        )
        stream = (given * weights["given"]).sum(axis=1) + weights["slots"] + shared[:, None]
        stream = stream.reshape(count * SLOTS, -1)
        for qkv, mix, up, down in self._blocks:
            heads = (
                qkv(_rms_norm(stream))
                .reshape(count, SLOTS, 3, -1, HEAD_DIM)
                .transpose(2, 0, 3, 1, 4)
            )
            scores = heads[0] @ heads[1].swapaxes(-1, -2) * HEAD_DIM**-0.5
            scores = np.exp(scores - scores.max(axis=-1, keepdims=True))
            mixed = (scores / scores.sum(axis=-1, keepdims=True)) @ heads[2]
            stream += mix(mixed.transpose(0, 2, 1, 3).reshape(stream.shape))
            stream += down(np.square(np.maximum(up(_rms_norm(stream)), 0)))
        return self._output(_rms_norm(stream)).reshape(count, SLOTS, -1)


def _rms_norm(rows: Floats) -> Floats:
    squares = np.einsum("...i,...i->...", rows, rows)[..., None]
    scaled: Floats = rows * (squares / rows.shape[-1] + 1e-6) ** -0.5
    return scaled
