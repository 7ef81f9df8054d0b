"""The decoder with a trainable low-rank update on each of its matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint as recomputed

from orchestra_engine.local.adapter import Update
from orchestra_engine.local.checkpoint import Checkpoint, Layer, Module
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.native.weights import packed_weights
from orchestra_engine.local.pytorch.decoder import Adapted, Attention, Decoder, Matrix
from orchestra_engine.settings import read_settings
from orchestra_engine.training.causal.frozen import FrozenMatrix

RANK = 16
USUAL_WEIGHT = 0.02
"""The typical standard deviation of a matrix's weights.

An update is scaled by its own matrix's deviation divided by this, so that one learning rate suits
all models.
"""
ALTERNATIVES = 48
"""The softmax of the loss covers this many likely tokens. The rest hold almost no probability."""
KEPT_TOKENS = 800
"""With more tokens than this in a pass, activations are recomputed in backward to save memory."""


@dataclass(frozen=True)
class TrainingSample:
    prompt: list[int]
    answer: list[int]

    def __len__(self) -> int:
        return len(self.prompt) + len(self.answer)


class TrainableDecoder(Decoder):
    """A decoder with a trainable LoRA adapter.

    With `kernels`, the backbone runs in int8. The modules of a fused matrix share one `down`.
    """

    def __init__(self, checkpoint: Checkpoint, device: str, kernels: Kernels | None) -> None:
        self._checkpoint, self._kernels = checkpoint, kernels
        self.downs: list[Tensor] = []
        self.ups: list[Tensor] = []
        self._scales: list[Tensor] = []
        self._random = torch.Generator().manual_seed(0)
        if kernels:
            weights = packed_weights(checkpoint, kernels, read_settings().cache_dir)
            self._balance, self._head_balance = weights.balance.copy(), weights.head_balance.copy()
            self._packed_head = weights.head.copy()
            del weights
        super().__init__(checkpoint, torch.device(device), torch.float32)

    def loss(self, samples: Sequence[TrainingSample]) -> Tensor:
        """The loss, summed over the answers' tokens.

        The prompts' common prefix is computed once.
        """
        columns = zip(*(sample.prompt[:-1] for sample in samples), strict=False)
        shared = len([*takewhile(lambda column: len(set(column)) == 1, columns)])
        tokens, positions = samples[0].prompt[:shared], list(range(shared))
        owners = [-1] * shared
        reads: list[int] = []
        for owner, sample in enumerate(samples):
            own = (sample.prompt + sample.answer)[shared:-1]
            tokens += own
            positions += range(shared, shared + len(own))
            owners += [owner] * len(own)
            reads += range(len(tokens) - len(sample.answer), len(tokens))
        owner_of = self._integers(owners)
        visible = ((owner_of[:, None] == owner_of) | (owner_of < 0)).tril()

        def attend(_: int, *parts: Tensor) -> Tensor:
            queries, keys, values = (part.transpose(0, 1)[None] for part in parts)
            mask = visible if len(samples) > 1 else None
            return scaled_dot_product_attention(
                queries, keys, values, mask, is_causal=mask is None, enable_gqa=True
            )[0].transpose(0, 1)

        inputs = self._integers(tokens), self._integers(positions), self._integers(reads)
        top = self._norm(self.forward(*inputs, attend)[:, -1], self.final_gain)
        wanted = self._integers([token for sample in samples for token in sample.answer])
        scored = self._shortlist(top.detach(), wanted)
        logits = (self.head[scored] @ top[:, :, None])[..., 0]
        return cross_entropy(logits, torch.zeros_like(wanted), reduction="sum")

    def export(self) -> dict[Module, Update]:
        layers = map(self._checkpoint.modules, range(self.architecture.layers))
        matrices = [modules for layer in layers for modules in layer]
        updates = {}
        for modules, down, up, scale in zip(
            matrices, self.downs, self.ups, self._scales, strict=True
        ):
            parts = (up * scale).detach().cpu().split([module.outputs for module in modules])
            for module, part in zip(modules, parts, strict=True):
                updates[module] = Update(down.detach().cpu().numpy(), part.numpy())
        return updates

    def _shortlist(self, top: Tensor, wanted: Tensor) -> Tensor:
        """The tokens that the loss covers, [positions, 1 + alternatives], with the target first."""
        if self._kernels:
            rows, size = top.numpy() / self._head_balance, len(self.head)
            logits = torch.from_numpy(self._kernels.multiply(self._packed_head, size, rows))
        else:
            logits = linear(top, self.head)
        return logits.scatter_(1, wanted[:, None], torch.inf).topk(1 + ALTERNATIVES).indices

    def _layer(
        self, index: int, stream: Tensor, turns: Tensor, attend: Attention, adapted: Adapted
    ) -> Tensor:
        arguments = index, stream, turns, attend, adapted
        if len(stream) <= KEPT_TOKENS:
            return super()._layer(*arguments)
        outputs: Tensor = recomputed(super()._layer, *arguments, use_reentrant=False)
        return outputs

    def _project(self, index: int, adapted: Adapted, which: int, rows: Tensor) -> Tensor:
        at = 4 * index + which
        up = self.ups[at] * self._scales[at]
        return self.layers[index][which](rows).addmm_(linear(rows, self.downs[at]), up.T)

    def _matrices(self, index: int, layer: Layer) -> list[Matrix]:
        projections = layer.qkv, layer.output, layer.gate_up, layer.down
        for projection, modules in zip(projections, self._checkpoint.modules(index), strict=True):
            weight = torch.from_numpy(projection.weight)
            parts = weight.tensor_split([*accumulate(module.outputs for module in modules[:-1])])
            spreads = torch.cat([part[::8].std().expand(len(part), 1) for part in parts])
            down = torch.randn(RANK, weight.shape[1], generator=self._random)
            self.downs.append((down / weight.shape[1] ** 0.5).to(self.device).requires_grad_())
            self.ups.append(torch.zeros(len(weight), RANK, device=self.device, requires_grad=True))
            self._scales.append((spreads / USUAL_WEIGHT).to(self.device))
        if not self._kernels:
            return super()._matrices(index, layer)
        balances = self._balance[index, 0], None, self._balance[index, 1], None
        return [
            FrozenMatrix(self._kernels, projection, balance)
            for projection, balance in zip(projections, balances, strict=True)
        ]

    def _integers(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)
