"""The encoder with a trainable adapter, slots' embeddings and head."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear
from torch.nn.utils.rnn import pad_sequence

from orchestra_engine.local.adapter import Adapter, Update
from orchestra_engine.local.checkpoint import Projection
from orchestra_engine.local.native.kernels import Kernels
from orchestra_engine.local.passes import Floats
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.described import GENERAL, kind_of
from orchestra_engine.local.records.layout import KEYS, QUERIES, Layout
from orchestra_engine.local.records.pytorch import TorchEncoder, Updates
from orchestra_engine.local.records.tokens import Tokenizer
from orchestra_engine.local.records.weights import SkillWeights
from orchestra_engine.training.records.loss import NoisedCanvas, SlotLoss
from orchestra_engine.training.records.native_layers import RANK, NativeLayers

KEY_SCALE = 0.2


class TrainableEncoder:
    """A frozen backbone with a skill's trainable parameters.

    With `kernels`, the backbone runs in int8, as it will be served.
    """

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        layout: Layout,
        device: str,
        kernels: Kernels | None,
    ) -> None:
        self._backbone, self._layout, self._tokenizer = backbone, layout, tokenizer
        self._layers = (
            NativeLayers(backbone, kernels) if kernels else TorchEncoder(backbone, device)
        )
        self._device, self._table = torch.device(device), backbone.embedding()
        self._gains = self._tensor(backbone.embedding_gain), self._tensor(backbone.final_gain)
        draw = np.random.default_rng(0)

        def noise(outputs: int, inputs: int) -> Floats:
            return draw.standard_normal((outputs, inputs), np.float32) / np.float32(inputs**0.5)

        parts = [
            part
            for outputs, inputs in backbone.shapes * backbone.layers
            for part in (noise(RANK, inputs).ravel(), np.zeros(RANK * outputs))
        ]
        self._sizes = [len(part) for part in parts]
        self.adapter = self._tensor(np.concatenate(parts)).requires_grad_()
        head = np.zeros((layout.logits.stop, backbone.hidden), np.float32)
        head[KEYS] = KEY_SCALE * noise(KEYS.stop, backbone.hidden)
        starts = self._named_embeddings(), head, np.zeros(len(head))
        self.slot_parameters = [self._tensor(start).requires_grad_() for start in starts]
        self._loss = SlotLoss(layout, self._device)

    def loss(self, canvases: Sequence[NoisedCanvas]) -> Tensor:
        outputs = self.outputs(canvases)
        if all(each.layout is self._layout for each in canvases):
            return self._loss(canvases, pad_sequence([*outputs], batch_first=True))
        losses = []
        for each, own in zip(canvases, outputs, strict=True):
            gathered = each.layout.gathered(own, self._tensor)
            losses.append(SlotLoss(each.layout, self._device)([each], gathered[None]))
        return torch.stack(losses).sum()

    def outputs(self, canvases: Sequence[NoisedCanvas]) -> Sequence[Tensor]:
        """Returns the head's outputs for each position of each canvas."""
        _, head, bias = self.slot_parameters
        states, lengths = self.states(canvases)
        outputs: Sequence[Tensor] = linear(states, head, bias).split(lengths)
        return outputs

    def states(self, canvases: Sequence[NoisedCanvas]) -> tuple[Tensor, list[int]]:
        """Returns the canvases' final hidden states, concatenated, and each canvas's length."""
        table, mask, embeddings = self._table, self._tokenizer.mask, self.slot_parameters[0]
        inputs = [each.layout.inputs(each.tokens, each.settled, table, mask) for each in canvases]
        lengths = [len(each.fixed) for each in inputs]
        firsts = accumulate(lengths, initial=0)
        rows = [
            first + row for each, first in zip(inputs, firsts, strict=False) for row in each.rows
        ]
        added = embeddings[[entry for each in inputs for entry in each.entries]]
        stream = self._tensor(np.concatenate([each.fixed for each in inputs]))
        stream = stream.index_add(0, torch.tensor(rows, device=self._device).long(), added)
        stream = self._normed(stream, self._gains[0])
        if isinstance(self._layers, NativeLayers):
            stream = self._layers(stream, lengths, self.adapter)
        else:
            stream = self._layers.layers(stream, lengths, self._updates())
        return self._normed(stream, self._gains[1]), lengths

    @torch.no_grad()
    def start_from(self, general: SkillWeights) -> None:
        """Initialises from a general skill: its adapter, and its weights for each slot's kind."""
        parts = [p for layer in general.adapter.layers for down, up in layer for p in (down, up.T)]
        self.adapter.copy_(self._tensor(np.concatenate([part.ravel() for part in parts])))
        embeddings, head, bias = self.slot_parameters
        layout, known = self._layout, self._tensor(general.embeddings)
        columns = [*range(GENERAL.logits.stop)]
        if layout is GENERAL:
            embeddings.copy_(known)
        else:
            embeddings[: len(layout.slots)] += known[[kind_of(slot) for slot in layout.slots]]
            pointing = [kind_of(slot) for slot in layout.slots if slot.points]
            columns[QUERIES.stop :] = [c for kind in pointing for c in GENERAL.role_columns(kind)]
        head[: len(columns)] = self._tensor(general.head.weight)[columns]
        bias[: len(columns)] = self._tensor(general.head.bias)[columns]

    def export(self) -> SkillWeights:
        def array(tensor: Tensor) -> Floats:
            return tensor.detach().cpu().contiguous().numpy()

        layers = [[Update(array(down), array(up)) for down, up in each] for each in self._updates()]
        embeddings, head, bias = map(array, self.slot_parameters)
        return SkillWeights(Adapter(b"", layers), embeddings, Projection(head, bias))

    def _updates(self) -> Updates:
        parts = (part.view(RANK, -1) for part in self.adapter.split(self._sizes))
        b = self._backbone
        return [[(next(parts), next(parts).T) for _ in b.shapes] for _ in range(b.layers)]

    def _named_embeddings(self) -> Floats:
        """Returns the initial embeddings of the slots, their marks and their options.

        A slot or an option starts as the mean of its name's token embeddings, and a mark as zeros.
        """
        slots = self._layout.slots
        names = [slot.name.rpartition(".")[2] for slot in slots] + [""] * len(slots)
        names += [option for slot in slots for option in slot.options]
        embeddings = np.zeros((len(names), self._backbone.hidden), np.float32)
        for row, name in zip(embeddings, names, strict=True):
            if name:
                row[:] = self._table[self._tokenizer.ids(name.replace("_", " "))].mean(axis=0)
        return embeddings

    def _normed(self, rows: Tensor, gain: Tensor) -> Tensor:
        return layer_norm(rows, gain.shape, gain, eps=self._backbone.eps)

    def _tensor(self, values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)
