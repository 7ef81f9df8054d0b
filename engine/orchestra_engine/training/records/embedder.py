"""Trains a skill with no slots, whose head turns a text's first position into its embedding."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from orchestra_engine.local.hardware import choose_device, thread_count
from orchestra_engine.local.options import Options
from orchestra_engine.local.records.backbone import Backbone
from orchestra_engine.local.records.backend import kernels_for
from orchestra_engine.local.records.layout import Layout
from orchestra_engine.local.records.tokens import Tokenizer
from orchestra_engine.local.records.weights import write_weights
from orchestra_engine.slots import MatchingSample
from orchestra_engine.training.optimizer import optimize, torch_threads
from orchestra_engine.training.records.loss import NoisedCanvas
from orchestra_engine.training.records.network import TrainableEncoder

RATE = 4e-4
SHARPNESS = 16.0
"""The factor that turns cosine similarities into logits."""
NO_MATCH = 0.35
"""The cosine below which no option suits a query."""
HEAD_SAMPLES = 40
"""How many samples' texts give the principal components that form the head, which is frozen."""


def train_embedder(
    name: str, samples: Sequence[MatchingSample], work: Path, options: Options
) -> bytes:
    """Trains an embedding skill, one step for each sample, and returns its serialized weights.

    It resumes from a checkpoint under `work`.
    """
    backbone, tokenizer, layout = Backbone(name), Tokenizer(name), Layout([])
    kernels = kernels_for(backbone, options)
    network = TrainableEncoder(backbone, tokenizer, layout, choose_device(options), kernels)
    _, head, bias = network.slot_parameters

    def first_states(sample: MatchingSample) -> Tensor:
        texts = [*sample.options, *sample.queries]
        states, lengths = network.states(
            [NoisedCanvas(layout, tokenizer(t), {}, {}) for t in texts]
        )
        return states[[*accumulate(lengths[:-1], initial=0)]]

    def backward(step: int) -> None:
        sample = samples[step]
        vectors, count = normalize(first_states(sample) @ head.T + bias), len(sample.options)
        cosines = pad(vectors[count:] @ vectors[:count].T, (0, 1), value=NO_MATCH)
        targets = torch.zeros_like(cosines)
        for row, right in zip(targets, sample.queries.values(), strict=True):
            row[[*right] or [count]] = 1 / max(len(right), 1)
        cross_entropy(SHARPNESS * cosines, targets).backward()

    work.mkdir(parents=True, exist_ok=True)
    progress = work / f"{hashlib.sha256(repr(samples).encode()).hexdigest()[:16]}.pt"
    with torch_threads(1 if kernels else thread_count(options)):
        with torch.no_grad():
            states = torch.cat([*map(first_states, samples[:HEAD_SAMPLES])])
            centre = states.mean(0)
            head.requires_grad_(False).copy_(torch.linalg.svd(states - centre).Vh[: len(head)])
            bias.requires_grad_(False).copy_(-head @ centre)
        groups = [([network.adapter], RATE)]
        optimize(groups, backward, len(samples), progress, threading.Event(), warmup_share=0.1)
    return write_weights(network.export(), backbone)
