"""The denoiser's network, for training. `local/causal/denoiser.py` is the version for inference."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, pad, relu, rms_norm

from orchestra_engine.local.causal.denoiser import (
    GATE_COUNTS,
    GATES,
    HEAD_DIM,
    MAX_DISTANCE,
    NOISE,
    SLOTS,
)
from orchestra_engine.local.causal.pointer import (
    AHEAD,
    BEHIND,
    CONTEXT,
    POINTER_GATES,
    RECENT,
    SCORE_SCALE,
)
from orchestra_engine.local.causal.seeds import KINDS, SEEDS
from orchestra_engine.training.drafter.corpus import Batch, Corpus

WIDTH = 384
INNER = 1024
DEPTH = 2
FIRST_HEADS = [[1.3, 0, 0, 0.3], [0, 1.3, 0, 0.3], [0, 0, 1.3, 0.3], [1.0, 0.5, 0.3, 0.5]]
"""The pointer's initial heads: one for each recent token, and one for all of them together."""


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, INNER), nn.Linear(INNER, width)
        nn.init.zeros_(self.mix.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, stream: Tensor) -> Tensor:
        heads = self.qkv(_rms_norm(stream)).unflatten(2, (3, -1, HEAD_DIM)).permute(2, 0, 3, 1, 4)
        queries, keys, values = heads.float().unbind()
        with torch.autocast(stream.device.type, enabled=False):  # tiny products, slow in bfloat16
            mixed = (queries @ keys.mT * HEAD_DIM**-0.5).softmax(-1) @ values
        stream = stream + self.mix(mixed.transpose(1, 2).flatten(2))
        inner = relu(self.up(_rms_norm(stream)))
        result: Tensor = stream + self.down(inner * inner)
        return result


class DenoiserNetwork(nn.Module):
    table: Tensor
    shortlist: Tensor
    state_mean: Tensor
    state_spread: Tensor
    output_scale: Tensor

    def __init__(self, embeddings: NDArray[Any], corpus: Corpus) -> None:
        super().__init__()
        full = torch.from_numpy(embeddings.astype(np.float32))
        width = min(WIDTH, -(-full.shape[1] // HEAD_DIM) * HEAD_DIM)
        self.reduce = _principal_components(full, width)
        mean, spread = map(torch.from_numpy, corpus.state_statistics())
        self.register_buffer(
            "table", pad(_rms_norm(self.reduce(full)), (0, 0, 0, 1)), persistent=False
        )
        self.register_buffer("shortlist", torch.from_numpy(corpus.shortlist))
        self.register_buffer("state_mean", mean)
        self.register_buffer("state_spread", spread)
        # So that a step of the optimiser moves a logit about equally through either part.
        scale = torch.tensor([width**-0.5] * width + [1.0] * GATES)
        self.register_buffer("output_scale", scale, persistent=False)
        self.states, self.recent = nn.Linear(len(mean), width), nn.Linear(RECENT * width, width)
        self.distance = nn.Parameter(0.3 * torch.randn(MAX_DISTANCE + 1, width))
        self.kinds = nn.Parameter(0.1 * torch.randn(SEEDS + 1, KINDS, width))
        self.slots = nn.Parameter(0.5 * torch.randn(SLOTS, width))
        self.given = nn.Parameter(0.4 * torch.randn(SEEDS + 1, 1, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(DEPTH)))
        self.output = nn.Linear(width, width + GATES)
        for parameter in self.output.parameters():
            nn.init.zeros_(parameter[-POINTER_GATES:])
        self.pointer_heads = nn.Parameter(torch.tensor(FIRST_HEADS))
        frequency = torch.from_numpy(corpus.counts[corpus.shortlist] + 1.0).float().log()
        self.shortlist_bias = nn.Parameter(frequency - frequency.mean())

    def forward(self, batch: Batch) -> Tensor:
        """Returns logits, [canvases, SLOTS, columns]."""
        table = self.table
        states = (batch.states - self.state_mean) / self.state_spread
        shared = self.states(states) + self.recent(table[batch.recent].flatten(1))
        shared = shared + self.distance[batch.distances]
        shared = shared + self.kinds[torch.arange(SEEDS + 1), batch.kinds].sum(1)
        stream = (table[batch.given] * self.given).sum(1) + self.slots + shared[:, None]
        output = self.output(_rms_norm(self.blocks(stream))) * self.output_scale
        queries, seen, unlisted, none, seeds, trail, pointing = output.split(
            [table.shape[1], *GATE_COUNTS], dim=2
        )
        listed, extras = table[self.shortlist].T, embedding(batch.extras % len(table), table).mT
        recent = table[batch.recent].flip(1) / table.shape[1]
        cosines = pad(torch.cat([recent @ listed, recent @ extras], dim=2), (0, 1))
        own = (queries @ extras + unlisted).masked_fill(batch.extras[:, None] == NOISE, -1e4)
        logits = torch.cat([queries @ listed + self.shortlist_bias, own, none], dim=2)
        with torch.autocast(table.device.type, enabled=False):
            logits = logits.baddbmm_(seen, pad(batch.recency, (0, 1)))
            pointed = pointing @ self._attend(cosines.float(), batch.context_columns)
        shared = torch.cat([batch.trail_columns, batch.context_columns], dim=1)[:, None]
        copied = torch.cat([batch.seed_columns.mT, shared.expand(-1, SLOTS, -1)], dim=2)
        boosts = torch.cat([seeds, trail, pointed], dim=2) * (copied >= 0)
        return logits.scatter_add_(2, copied.clamp(min=0), boosts)

    def _attend(self, cosines: Tensor, context: Tensor) -> Tensor:
        """Returns the pointer's attention weights, for each head and each offset from a match.

        `cosines` is [canvases, RECENT, columns], and the result [canvases, POINTER_GATES, CONTEXT].
        """
        columns = context[:, None].expand(-1, RECENT, -1) % cosines.shape[2]
        aligned = cosines.new_zeros(len(cosines), RECENT + 1, CONTEXT)
        for back, row in enumerate(cosines.gather(2, columns).unbind(1)):
            aligned[:, back, back:-1] = row[:, : CONTEXT - 1 - back]
        aligned[:, -1, -1] = 1
        weights = (SCORE_SCALE * self.pointer_heads @ aligned).softmax(2)[..., :-1]
        return pad(weights, (AHEAD, BEHIND + 1)).unfold(2, CONTEXT, 1).flatten(1, 2)

    def export(self) -> dict[str, NDArray[Any]]:
        tensors = {name: tensor.detach() for name, tensor in self.state_dict().items()}
        tensors["output.weight"] = tensors["output.weight"] * self.output_scale[:, None]
        tensors["output.bias"] = tensors["output.bias"] * self.output_scale
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def _rms_norm(rows: Tensor) -> Tensor:
    return rms_norm(rows, rows.shape[-1:], eps=1e-6)


def _principal_components(rows: Tensor, width: int) -> nn.Linear:
    """Returns a frozen projection onto the first `width` principal components of `rows`.

    It is half-whitened, so that weak directions still tell tokens apart.
    """
    mean = rows.mean(0)
    variances, directions = torch.linalg.eigh((rows - mean).T.cov())
    weight = (directions * variances.clamp(min=1e-8) ** -0.25).T.flip(0)[:width]
    reduce = nn.Linear(rows.shape[1], width).requires_grad_(False)
    reduce.weight.copy_(pad(weight, (0, 0, 0, width - len(weight))))
    reduce.bias.copy_(-reduce.weight @ mean)
    return reduce
