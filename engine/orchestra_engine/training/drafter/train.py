"""Masked-diffusion training: cross-entropy on the masked slots, nearer slots weighted more."""

from __future__ import annotations

import math
import time
from pathlib import Path

import torch

from orchestra_engine.progress import track
from orchestra_engine.training.drafter.corpus import Corpus
from orchestra_engine.training.drafter.muon import Muon
from orchestra_engine.training.drafter.network import DenoiserNetwork

LARGEST_BATCH = 1024
CPU_PART = 96
"""The micro-batch size on a CPU: few enough canvases for their logits to stay in its cache."""
FEWEST_STEPS = 100
LEARNING_RATE = 3e-3
WEIGHT_DECAY = 0.1
SAVE_EVERY = 100


def plan_steps(canvases: float) -> tuple[int, int]:
    """The number of steps and the batch size for training on that many canvases."""
    steps = max(math.ceil(canvases / LARGEST_BATCH), FEWEST_STEPS)
    return steps, math.ceil(canvases / steps)


def train(
    network: DenoiserNetwork, corpus: Corpus, steps: int, size: int, progress: Path, device: str
) -> float:
    """Trains the network, and returns the seconds spent, earlier runs included.

    It saves checkpoints to the file `progress`, and resumes from it.
    """
    quick = _quick_in_bfloat16(device)
    network.to(device).train()
    network.table = network.table.bfloat16() if quick else network.table
    torch.set_flush_denormal(True)  # denormal probabilities would slow every product
    trained = [(name, p) for name, p in network.named_parameters() if p.requires_grad]
    matrices = [p for name, p in trained if name.endswith(".weight")]
    others = [p for name, p in trained if not name.endswith(".weight")]
    optimizers: list[torch.optim.Optimizer] = [
        Muon(matrices, WEIGHT_DECAY, torch.bfloat16 if quick else torch.float32),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True),
    ]
    first, spent = 0, 0.0
    if progress.exists():
        weights, moments, first, spent = torch.load(progress, map_location=device)
        network.load_state_dict(weights)
        for optimizer, state in zip(optimizers, moments, strict=True):
            optimizer.load_state_dict(state)
    began = time.perf_counter() - spent
    for step in track(range(first, steps), "Training"):
        rate = LEARNING_RATE * min((step + 1) / 20, 1, (steps - step) / (0.7 * steps))
        network.zero_grad()
        for part in corpus.batch(step, size).split(CPU_PART if device == "cpu" else size, device):
            with torch.autocast(torch.device(device).type, torch.bfloat16, quick):
                logits = network(part)
            loss = -(logits.log_softmax(2).gather(2, part.targets) * part.weights).sum() / size
            loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True)
        for optimizer, factor in zip(optimizers, (1, 3), strict=True):
            optimizer.param_groups[0]["lr"] = rate * factor
            optimizer.step()
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            spent = time.perf_counter() - began
            partial = progress.with_suffix(".partial")
            moments = [optimizer.state_dict() for optimizer in optimizers]
            torch.save((network.state_dict(), moments, step + 1, spent), partial)
            partial.replace(progress)
    torch.set_flush_denormal(False)
    network.table = network.table.float()
    network.eval()
    return spent


def _quick_in_bfloat16(device: str) -> bool:
    return device.startswith("cuda") or (device == "cpu" and torch.cpu._is_avx512_bf16_supported())
